// The HTTP endpoints of a server and of a worker.

#include <poll.h>

#include "common/endpoint.h"
#include "common/net/listener.h"
#include "common/net/stream.h"
#include "tests/server/secured_server.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;

// The whole reply to a request, or why there is none.
std::string Http(const std::string& url, const std::string& request, const TlsContext::Ptr& tls) {
  const size_t start = url.find("//") + 2;
  const Address address = Must(Address::Parse(url.substr(start, url.find('/', start) - start)));
  Stream stream(Must(ConnectTo(address, InAMinute())));
  if (tls) {
    EXPECT_OK(stream.ConnectTls(*tls, address.host, InAMinute()));
  }
  for (std::string rest = request; !rest.empty() && stream.Await(POLLOUT, InAMinute());) {
    iovec piece = {rest.data(), rest.size()};
    rest.erase(0, Must(stream.Send({&piece, 1})));
  }
  for (std::string reply;;) {
    char buffer[1000];
    iovec target = {buffer, sizeof buffer};
    const absl::StatusOr<size_t> got = stream.Receive({&target, 1});
    if (!got.ok() || (*got == 0 && !stream.Await(POLLIN, InAMinute()))) return reply;
    reply.append(buffer, *got);
  }
}

TEST_F(Security, HttpHasTlsAndTokensTooButProbesNeedNoToken) {
  Start();
  const auto get = [&](const std::string& path, const std::string& header = "") {
    return Http(server_->http_url(), fmt::format("GET {} HTTP/1.1\r\n{}\r\n", path, header),
                Trust());
  };
  const std::string bearer = fmt::format("authorization:  Bearer {}\r\n", TokenOf(Role::kRead));
  EXPECT_THAT(get("/healthz"), HasSubstr(" 200 "));
  EXPECT_THAT(get("/readyz?verbose"), HasSubstr(" 200 "));
  for (const std::string path : {"/", "/metrics"}) {
    EXPECT_THAT(get(path), HasSubstr(" 401 "));
    EXPECT_THAT(get(path, "Authorization: Bearer wrong\r\n"), HasSubstr(" 401 "));
    EXPECT_THAT(get(path, "Authorization: Basic !\r\nAuthorization:\r\n"), HasSubstr(" 401 "));
    EXPECT_THAT(get(path, bearer), HasSubstr(" 200 "));
  }
  EXPECT_THAT(get("/metrics", bearer), HasSubstr("hotrow_denied_total{cause=\"token\"} 2\n"));
  EXPECT_THAT(get("/other", bearer), HasSubstr(" 404 "));
  EXPECT_THAT(get("/", std::string(30'000, 'x')), HasSubstr("over 16 KiB"));
  EXPECT_THAT(Http(server_->http_url(), "POST / HTTP/1.1\r\n\r\n", Trust()), HasSubstr(" 405 "));
  EXPECT_THAT(Http(server_->http_url(), "\n\n", Trust()), HasSubstr(" 400 "));
  EXPECT_THAT(Http(server_->http_url(), "GET / HTTP/1.1\r\n\r\n", nullptr),
              HasSubstr("takes https"));

  ASSERT_OK(server_->Stop());
  EXPECT_THAT(get("/healthz"), HasSubstr(" 200 "));
  EXPECT_THAT(get("/readyz", bearer), ::testing::AllOf(HasSubstr(" 503 "), HasSubstr("stopping")));
  EXPECT_THAT(get("/metrics", bearer), HasSubstr("\nhotrow_ready 0\n"));
}

TEST(WorkerMetrics, AreServedUntilTheServerGoes) {
  std::atomic<uint64_t> hits = 5;
  const MetricsServer server = Must(MetricsServer::Start("127.0.0.1:0", [&] {
    return WorkerStats{.caches = {{"items", {.device = "cpu", .hits = hits}}}};
  }));
  hits = 7;
  EXPECT_THAT(
      Http(fmt::format("http://{}/", server.address()), "GET /metrics HTTP/1.0\r\n\r\n", nullptr),
      HasSubstr("hotrow_cache_hits_total{cache=\"items\",device=\"cpu\"} 7\n"));
  EXPECT_TRUE(
      Fails(MetricsText({.caches = {{"a\"b", {}}}}), StatusCode::kInvalidArgument, "not a name"));
}

}  // namespace
}  // namespace hotrow::test
