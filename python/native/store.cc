#include "hotrow/store.h"

#include "python/native/arguments.h"
#include "python/native/bindings.h"
#include "python/native/reports.h"

namespace hotrow::python {
namespace {

using HeldStore = const Held<Store>&;

Held<Store> OpenStore(Argument target, Argument memory, Argument durability, Argument threads,
                      Argument checkpoint_dir, Argument timeout, bool wait_for_server,
                      Argument token, Argument token_file, Argument ca_file, bool accept_loss) {
  const std::string where = TextOf(target, "target");
  const StoreOptions options = {
      .timeout = SecondsOf(timeout, "timeout"),
      .wait_for_server = wait_for_server,
      .memory_bytes = Optional(BytesOf, memory, "memory").value_or(DefaultMemoryBudget()),
      .durability = Check(ParseDurability(TextOf(durability, "durability"))),
      .threads = CountOf(threads, "threads"),
      .checkpoint_directory = TextOf(checkpoint_dir, "checkpoint_dir"),
      .token = Optional(TextOf, token, "token"),
      .token_file = Optional(TextOf, token_file, "token_file"),
      .ca_file = Optional(TextOf, ca_file, "ca_file"),
      .accept_loss = accept_loss};
  return Held(Call([&] { return Store::Open(where, options); }));
}

Held<Table> CreateTable(HeldStore store, Argument name, Argument settings, Argument timeout) {
  const std::string table = TextOf(name, "the table's name");
  const TableSpec spec = SpecOf(settings);
  const CallOptions options = {TimeoutOf(timeout)};
  return Held(Call([&] { return store->CreateTable(table, spec, options); }));
}

Held<Table> GetTable(HeldStore store, Argument name, Argument timeout) {
  const std::string table = TextOf(name, "the table's name");
  const CallOptions options = {TimeoutOf(timeout)};
  return Held(Call([&] { return store->GetTable(table, options); }));
}

nb::object AlterTable(HeldStore store, Argument name, Argument lr, Argument ttl, Argument timeout) {
  const std::string table = TextOf(name, "the table's name");
  const TableChange change = {Optional(NumberOf, lr, "lr"), Optional(NumberOf, ttl, "ttl")};
  const CallOptions options = {TimeoutOf(timeout)};
  return ToPython(Call([&] { return store->AlterTable(table, change, options); }));
}

nb::object BreakLease(HeldStore store, Argument table, Argument job, Argument timeout) {
  const LeaseChoice choice = {Optional(TextOf, table, "table").value_or(""),
                              Optional(TextOf, job, "job").value_or("")};
  const CallOptions options = {TimeoutOf(timeout)};
  return ToPython(Call([&] { return store->BreakLease(choice, options); }));
}

Held<Cluster> GetCluster(HeldStore store, Argument timeout) {
  const CallOptions options = {TimeoutOf(timeout)};
  return Held(Call([&] { return store->GetCluster(options); }));
}

}  // namespace

void BindStore(nb::module_& module) {
  nb::class_<Held<Store>> store(module, "Store");
  DefineFunction(module, "open", OpenStore);
  DefineFunction(
      module, "bytes_of",
      +[](Argument size, Argument name) { return BytesOf(size, TextOf(name, "name")); });
  Define(store, "create_table", CreateTable);
  Define(store, "table", GetTable);
  Define(store, "tables", WithTimeout<Store, &Store::ListTables>);
  Define(store, "alter_table", AlterTable);
  Define(store, "drop_table", WithName<Store, &Store::DropTable>);
  Define(store, "leases", WithTimeout<Store, &Store::ListLeases>);
  Define(store, "break_lease", BreakLease);
  Define(store, "flush", WithTimeout<Store, &Store::Flush>);
  Define(store, "status", WithTimeout<Store, &Store::GetStatus>);
  Define(store, "cluster", GetCluster);
  Define(store, "close", WithTimeout<Store, &Store::Close>);
}

}  // namespace hotrow::python
