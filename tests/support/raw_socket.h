#ifndef HOTROW_TESTS_SUPPORT_RAW_SOCKET_H_
#define HOTROW_TESTS_SUPPORT_RAW_SOCKET_H_

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "common/unique_fd.h"

namespace hotrow::test {

// A loopback connection that sends whatever it is told to.
class RawSocket {
 public:
  explicit RawSocket(UniqueFd fd) : fd_(std::move(fd)) {}

  explicit RawSocket(uint16_t port) : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    if (connect(fd_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      throw std::runtime_error("cannot connect");
    }
  }

  static std::string BigEndian(uint32_t value) {
    value = htonl(value);
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }

  void Send(const std::string& bytes) const {
    send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void SendFrame(const std::string& body) const { Send(BigEndian(body.size()) + body); }

  bool HungUp() const {
    char byte = 0;
    return recv(fd_.get(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
  }

  // Until the peer hangs up.
  std::string ReceiveAll() const {
    std::string all;
    char buffer[4096];
    for (ssize_t got = 0; (got = recv(fd_.get(), buffer, sizeof buffer, 0)) > 0;)
      all.append(buffer, got);
    return all;
  }

  // Nothing if the peer hangs up first.
  std::optional<std::string> ReceiveFrame() const {
    uint32_t size = 0;
    if (recv(fd_.get(), &size, sizeof size, MSG_WAITALL) != sizeof size) return std::nullopt;
    std::string body(ntohl(size), '\0');
    const ssize_t got = recv(fd_.get(), body.data(), body.size(), MSG_WAITALL);
    return got == static_cast<ssize_t>(body.size()) ? std::optional(body) : std::nullopt;
  }

 private:
  UniqueFd fd_;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_SUPPORT_RAW_SOCKET_H_
