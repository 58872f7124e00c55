#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

#include "client/cuda/train/nccl_api.h"
#include "common/status.h"

namespace hotrow::gpu::train {
namespace {

constexpr char kVersionFunction[] = "ncclGetVersion";

// Asks every loaded object, as a wheel may have renamed NCCL and Python loads it RTLD_LOCAL.
void* FindLoadedNccl() {
  std::vector<std::string> names;  // Opened afterwards, as the walk holds a lock of the loader's.
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* names) {
        static_cast<std::vector<std::string>*>(names)->emplace_back(object->dlpi_name);
        return 0;
      },
      &names);
  for (const std::string& name : names) {
    void* const handle = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    if (dlsym(handle, kVersionFunction) != nullptr) return handle;
    dlclose(handle);
  }
  return nullptr;
}

template <typename Function>
absl::Status Bind(void* handle, const std::string& library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(handle, name));
  if (function != nullptr) return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition, "{} is not a whole NCCL: it has no {}",
               library, name);
}

}  // namespace

absl::StatusOr<Nccl> LoadNccl() {
  Nccl nccl = {.library = "libnccl.so.2"};
  void* handle = FindLoadedNccl();
  if (handle == nullptr) handle = dlopen(nccl.library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "training on several GPUs needs NCCL, which could not be loaded ({}); install it, "
                 "or put its folder on LD_LIBRARY_PATH",
                 dlerror());
  }
  const auto bind = [&](const char* name, auto*& function) {
    return Bind(handle, nccl.library, name, function);
  };

  Nccl::Result (*get_version)(int*) = nullptr;
  HOTROW_RETURN_IF_ERROR(bind(kVersionFunction, get_version));
  if (Dl_info found; dladdr(reinterpret_cast<void*>(get_version), &found) != 0) {
    nccl.library = found.dli_fname;
  }
  int version = 0;
  get_version(&version);
  if (version < Nccl::kLeastVersion) {
    const int unit = version < 10000 ? 1000 : 10000;  // Until 2.8 the minor version had one digit.
    return Error(absl::StatusCode::kFailedPrecondition,
                 "{} is NCCL {}.{}, but hotrow needs 2.14 or later", nccl.library, version / unit,
                 version % unit / 100);
  }

  absl::Status status = bind("ncclGetUniqueId", nccl.get_unique_id);
  status.Update(bind("ncclCommInitRankConfig", nccl.comm_init_rank_config));
  status.Update(bind("ncclCommGetAsyncError", nccl.comm_get_async_error));
  status.Update(bind("ncclCommDestroy", nccl.comm_destroy));
  status.Update(bind("ncclCommAbort", nccl.comm_abort));
  status.Update(bind("ncclGroupStart", nccl.group_start));
  status.Update(bind("ncclGroupEnd", nccl.group_end));
  status.Update(bind("ncclSend", nccl.send));
  status.Update(bind("ncclRecv", nccl.recv));
  status.Update(bind("ncclGetErrorString", nccl.get_error_string));
  status.Update(bind("ncclGetLastError", nccl.get_last_error));
  HOTROW_RETURN_IF_ERROR(status);
  return nccl;
}

}  // namespace hotrow::gpu::train
