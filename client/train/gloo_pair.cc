#include "client/train/gloo_pair.h"

#ifdef HOTROW_GUARD_GLOO_PAIRS

#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/pair.h>
#include <sys/epoll.h>

namespace hotrow::internal {
namespace {

class GuardedPair final : public gloo::transport::tcp::Pair {
 public:
  using Pair::Pair;

  // The device's thread must be out of this object before only its base is left.
  ~GuardedPair() override {
    const std::lock_guard lock(m_);
    if (state_ != CLOSED) Pair::changeState(CLOSED);
  }

  // The lock's holder may be waiting for this thread. An event that is passed over comes again.
  void handleEvents(int events) override {
    const std::unique_lock lock(m_, std::try_to_lock);
    if (!lock) return;
    try {
      Advance(events);
    } catch (const std::exception& error) {
      if (state_ != CLOSED) Fail(error);
    }
  }

 private:
  void Advance(int events) {
    switch (state_) {
      case LISTENING:
        return handleListening();
      case CONNECTING:
        return handleConnecting();
      case CONNECTED:
        return handleReadWrite(events);
      case INITIALIZING:
      case CLOSED:
        return;
    }
  }

  void Fail(const std::exception& error) {
    // Closing takes the socket out of the event loop, where one just accepted is not yet.
    if (fd_ >= 0) device_->registerDescriptor(fd_, EPOLLIN, this);
    signalException(std::string(error.what()));
  }
};

}  // namespace

gloo::transport::Pair& CreateGuardedPair(gloo::transport::Device& device,
                                         gloo::transport::Context& context, int peer) {
  namespace tcp = gloo::transport::tcp;
  std::unique_ptr<gloo::transport::Pair>& pair = context.getPair(peer);
  pair =
      std::make_unique<GuardedPair>(static_cast<tcp::Context*>(&context),
                                    static_cast<tcp::Device*>(&device), peer, context.getTimeout());
  return *pair;
}

}  // namespace hotrow::internal

#else

gloo::transport::Pair& hotrow::internal::CreateGuardedPair(gloo::transport::Device& /*device*/,
                                                           gloo::transport::Context& context,
                                                           int peer) {
  return *context.createPair(peer);
}

#endif
