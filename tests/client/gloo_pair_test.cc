#include "client/train/gloo_pair.h"

#include <gloo/transport/tcp/address.h>
#include <gloo/transport/tcp/device.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <latch>

namespace hotrow::test {
namespace {

namespace tcp = gloo::transport::tcp;

// Keeps a device's thread from all other events for as long as it exists.
class HeldLoop final : public tcp::Handler {
 public:
  explicit HeldLoop(tcp::Device& device) : device_(device) {
    device_.registerDescriptor(event_, EPOLLIN | EPOLLONESHOT, this);
    entered_.wait();
  }
  ~HeldLoop() override {
    released_.count_down();
    left_.wait();
    device_.unregisterDescriptor(event_, this);
    close(event_);
  }

  void handleEvents(int /*events*/) override {
    entered_.count_down();
    released_.wait();
    left_.count_down();
  }

 private:
  tcp::Device& device_;
  const int event_ = eventfd(1, EFD_CLOEXEC);
  std::latch entered_{1};
  std::latch released_{1};
  std::latch left_{1};
};

void ConnectAndReset(const tcp::Address& address) {
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const auto* const target = reinterpret_cast<const sockaddr*>(&address.getSockaddr());
  EXPECT_EQ(connect(socket, target, sizeof(sockaddr_in)), 0);
  const linger at_once = {.l_onoff = 1, .l_linger = 0};
  EXPECT_EQ(setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)), 0);
  close(socket);
}

TEST(GlooPair, AConnectionThatIsResetBeforeItIsAcceptedGivesAnError) {
#ifndef HOTROW_GUARD_GLOO_PAIRS
  GTEST_SKIP() << "this version of Gloo makes its connections elsewhere";
#endif
  const auto device = tcp::CreateDevice("127.0.0.1");
  const auto context = device->createContext(0, 2);
  gloo::transport::Pair& pair = internal::CreateGuardedPair(*device, *context, 1);
  {
    const HeldLoop held(static_cast<tcp::Device&>(*device));
    ConnectAndReset(tcp::Address(pair.address().bytes()));
  }
  EXPECT_THAT([&] { pair.setSync(true, false); },  // It waits for the connection.
              testing::ThrowsMessage<std::exception>(testing::HasSubstr("not connected")));
  context->getPair(1).reset();
}

}  // namespace
}  // namespace hotrow::test
