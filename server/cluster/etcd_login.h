#ifndef HOTROW_SERVER_CLUSTER_ETCD_LOGIN_H_
#define HOTROW_SERVER_CLUSTER_ETCD_LOGIN_H_

#include <string>

namespace hotrow::cluster {

// For an etcd with authentication on. It is kept apart from the URLs, which messages may show.
struct EtcdLogin {
  std::string user;  // Empty: no login.
  std::string password;

  bool operator==(const EtcdLogin&) const = default;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_ETCD_LOGIN_H_
