#ifndef HOTROW_SERVER_CLUSTER_ETCD_CLIENT_H_
#define HOTROW_SERVER_CLUSTER_ETCD_CLIENT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "server/cluster/cluster_options.h"

namespace hotrow::cluster {

// If every condition holds, etcd does all the rest at one moment. It takes 128 operations and
// 1.5 MiB at most, and no two writes may touch the same key.
struct EtcdTransaction {
  struct Condition {
    std::string key;
    std::optional<std::string> value;  // Unset: there is no such key.
  };
  struct Put {
    std::string key;
    std::string value;
  };
  struct Range {
    std::string begin;
    std::string end;  // Exclusive. Empty: the one key `begin`.
  };

  std::vector<Condition> conditions;
  std::vector<Range> reads;
  std::vector<Range> deletes;
  std::vector<Put> puts;
};

struct EtcdReply {
  struct Entry {
    std::string value;
    uint64_t revision = 0;  // The one that last wrote it.
  };

  bool succeeded = false;
  uint64_t revision = 0;                 // The store's, after the transaction.
  std::map<std::string, Entry> entries;  // All that the reads found, by key.
};

// Speaks to etcd's JSON gateway. It stays with an endpoint until that fails or hangs, and then
// moves on to the next. Thread-safe.
class EtcdClient {
 public:
  // Does no I/O.
  explicit EtcdClient(std::vector<std::string> urls, EtcdTls tls = {});
  ~EtcdClient();

  // Linearizable. Returns within about 2 s, and fails only with Unavailable, after which the
  // writes may still happen. They may also be sent twice, so the conditions must make that safe.
  // A reply that has not `succeeded` means that no try wrote anything.
  absl::StatusOr<EtcdReply> Run(const EtcdTransaction& transaction);

 private:
  class Connection;

  const std::vector<std::string> urls_;
  const EtcdTls tls_;

  Mutex mutex_;
  size_t preferred_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::unique_ptr<Connection>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_ETCD_CLIENT_H_
