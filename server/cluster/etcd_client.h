#ifndef HOTROW_SERVER_CLUSTER_ETCD_CLIENT_H_
#define HOTROW_SERVER_CLUSTER_ETCD_CLIENT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "server/cluster/cluster_options.h"
#include "server/cluster/etcd_login.h"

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
  std::vector<std::string> existing;  // More conditions: these keys exist.
  std::vector<Range> reads;
  std::vector<Range> counts;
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
  uint64_t count = 0;                    // Of the keys in `reads` and `counts`.
};

// Of one member's database.
struct EtcdSize {
  uint64_t used_bytes = 0;   // Without the pages that are free for reuse.
  uint64_t quota_bytes = 0;  // 0 if there is none.
};

// Whether an error of EtcdClient is that etcd has reached its quota.
bool IsEtcdFull(const absl::Status& status);

// Speaks to etcd's JSON gateway. It stays with an endpoint until that fails or hangs, and then
// moves on to the next. It logs in when it has no token or etcd no longer takes it. Every call
// returns within about 2 s, and fails only with Unavailable. Thread-safe.
class EtcdClient {
 public:
  // Does no I/O.
  explicit EtcdClient(std::vector<std::string> urls, EtcdTls tls = {}, EtcdLogin login = {});
  ~EtcdClient();

  // Linearizable. After an error the writes may still happen. They may also be sent twice, so the
  // conditions must make that safe. A reply that has not `succeeded` means that no try wrote
  // anything.
  absl::StatusOr<EtcdReply> Run(const EtcdTransaction& transaction);

  // Fails if a write of `key`, which must not exist, would. It writes nothing.
  absl::Status CheckWritable(const std::string& key);

  absl::StatusOr<EtcdSize> ReadSize();

  // Discards the history of all keys before `revision`.
  absl::Status Compact(uint64_t revision);

 private:
  class Connection;
  // One try at one endpoint.
  using Attempt = absl::FunctionRef<absl::Status(Connection&, const std::string& url, Deadline)>;

  // Until one succeeds.
  absl::Status TryEndpoints(Attempt attempt);
  // A call of the gateway, as the user. Returns the body of a reply that is no error.
  absl::StatusOr<std::string> Post(Connection& connection, const std::string& url,
                                   std::string_view path, const std::string& request,
                                   Deadline deadline, int& sends);
  // Logs in if there is none. Empty if etcd needs none.
  absl::StatusOr<std::string> Token(Connection& connection, const std::string& url,
                                    Deadline deadline);

  const std::vector<std::string> urls_;
  const EtcdTls tls_;
  const EtcdLogin login_;

  Mutex mutex_;
  size_t preferred_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::unique_ptr<Connection>> idle_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> token_ ABSL_GUARDED_BY(mutex_);
  // Checking a password is costly for etcd, so one that it refused is not tried again at once.
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  Deadline next_login_ ABSL_GUARDED_BY(mutex_) = Deadline::After({});
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_ETCD_CLIENT_H_
