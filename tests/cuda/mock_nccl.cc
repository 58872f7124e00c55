// A library with NCCL's names and the version MOCK_VERSION, for the test of finding NCCL.

extern "C" {

int ncclGetVersion(int* version) {
  *version = MOCK_VERSION;
  return 0;
}

void ncclGetUniqueId() {}
void ncclCommInitRankConfig() {}
void ncclCommGetAsyncError() {}
void ncclCommDestroy() {}
void ncclCommAbort() {}
void ncclGroupStart() {}
void ncclGroupEnd() {}
void ncclSend() {}
void ncclRecv() {}
void ncclGetErrorString() {}
void ncclGetLastError() {}

}  // extern "C"
