// TLS, tokens and roles, on a server in this process.

#include <fstream>
#include <future>
#include <numeric>
#include <regex>

#include "common/endpoint.h"
#include "common/net/listener.h"
#include "common/net/tokens.h"
#include "common/small_file.h"
#include "server/service/methods.h"
#include "tests/server/secured_server.h"
#include "tests/support/eventually.h"
#include "tests/support/raw_socket.h"
#include "thrift/conversions.h"
#include "thrift/dial.h"
#include "wire/Hotrow.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;
using ::testing::Not;

// How a call without arguments ends. One that gets past the guard fails for their lack.
absl::Status Call(const wire::Channel& channel, const std::string& method) {
  namespace protocol = apache::thrift::protocol;
  protocol::TProtocol& wire = *channel.protocol;
  channel.socket->set_deadline(InAMinute());
  wire.writeMessageBegin(method, protocol::T_CALL, 1);
  wire.writeFieldStop();
  channel.socket->flush();
  channel.BeginFrame();
  std::string name;
  protocol::TMessageType type{};
  protocol::TType field_type{};
  int32_t sequence = 0;
  int16_t field = 0;
  wire.readMessageBegin(name, type, sequence);
  wire.readFieldBegin(name, field_type, field);
  EXPECT_EQ(std::pair(type, field), std::pair(protocol::T_REPLY, int16_t{1})) << method;
  wire::Failure failure;
  failure.read(&wire);
  channel.socket->SkipFrame();
  return wire::FromWire(failure);
}

// The RPCs come from the IDL, so a new one fails here until it has been given a role.
TEST_F(Security, EveryRpcRefusesNoTokenAWrongOneAndTooWeakARole) {
  std::map<std::string, Role> needs;
  for (const char* name : {"hello", "getRoutes", "getStatus", "getTable", "listTables", "readRows",
                           "scanRows", "countRows", "countShards", "pollChanges", "surveyLeases",
                           "listModels", "listUnfinishedJobs", "surveySite", "listCheckpoints",
                           "readManifestPage", "comparePiece"}) {
    needs[name] = Role::kRead;
  }
  for (const char* name :
       {"writeRows", "flushRows", "createTable", "alterTable", "changeLease", "extendLease",
        "askMeeting", "changeCatalog", "changeCheckpoint", "savePiece", "loadPiece"}) {
    needs[name] = Role::kWrite;
  }
  for (const char* name : {"dropTable", "rebalance", "setDraining", "removeNode", "verifyShard",
                           "recover", "peerCall"}) {
    needs[name] = Role::kAdmin;
  }
  std::vector<std::string> methods;
  for (const std::string file : {"hotrow", "peer"}) {
    const std::string idl =
        Must(ReadSmallTextFile(fmt::format("{}/{}.thrift", HOTROW_IDL_DIR, file), "the IDL"));
    const std::regex first_argument(R"((\w+)\(1: )");
    for (std::sregex_iterator it(idl.begin(), idl.end(), first_argument), end; it != end; ++it) {
      if ((*it)[1] != "signIn") methods.push_back((*it)[1]);
    }
  }
  ASSERT_EQ(methods.size(), needs.size());

  Start();
  const auto dial = [&](const std::string& token) {
    return wire::Dial(server_->address(), {Trust(), token}, InAMinute());
  };
  for (const std::string& method : methods) {
    SCOPED_TRACE(method);
    EXPECT_EQ(service::MethodNamed(method).name, method);
    EXPECT_TRUE(Fails(Call(Must(dial("")), method), StatusCode::kUnauthenticated, "needs a token"));

    // A wrong token also takes away the role that the connection had.
    const wire::Channel guessing = Must(dial(TokenOf(Role::kAdmin)));
    wire::HotrowClient client(guessing.protocol);
    client.send_signIn(wire::CallWithin(InAMinute()), TokenOf(Role::kAdmin) + "x");
    guessing.BeginFrame();
    EXPECT_THROW(client.recv_signIn(), wire::Failure);
    EXPECT_EQ(Call(guessing, method).code(), StatusCode::kUnauthenticated);

    for (const Role role : service::kTokenRoles) {
      const absl::Status status = Call(Must(dial(TokenOf(role))), method);
      if (role < needs.at(method)) {
        EXPECT_TRUE(Fails(status, StatusCode::kPermissionDenied,
                          fmt::format("with the {} role", RoleName(needs.at(method)))));
      } else {
        EXPECT_THAT(std::string(status.message()),
                    ::testing::ContainsRegex("protocol version|not in a cluster"));
      }
    }
  }
  EXPECT_EQ(Call(Must(dial(TokenOf(Role::kWrite))), "later").code(), StatusCode::kPermissionDenied);
}

TEST_F(Security, AWriterTrainsSavesAndRestoresButOnlyAnAdminOverridesOthers) {
  Start();
  const Store writer = OpenAs(Role::kWrite);
  const Store admin = OpenAs(Role::kAdmin);
  const std::vector<Key> keys = {1};
  std::vector<float> row = {1};
  const Table table = Must(writer.CreateTable(
      "t", {.dim = 1, .init = Init::kZeros, .optimizer = Optimizer::kSgd, .lr = 1}));
  const Trainer trainer = Must(writer.CreateTrainer({"t"}, {.device = "cpu"}));
  const Batch batch = trainer.Prefetch({{"t", keys}});
  ASSERT_OK(trainer.Forward(batch, {row}));
  ASSERT_OK(trainer.Backward(batch, {std::vector<float>{2}}));
  ASSERT_OK(trainer.Step());
  const auto denied = [](const auto& result, const char* action) {
    return Fails(result, StatusCode::kPermissionDenied, action);
  };
  EXPECT_TRUE(denied(writer.BreakLease({.table = "t"}), "breaking a lease"));
  ASSERT_OK(trainer.Close());
  ASSERT_OK(writer.Checkpoint("a"));
  ASSERT_OK(writer.Restore("a"));

  EXPECT_TRUE(denied(writer.PublishModel("m", {{"t", "t"}}), "changing a model"));
  ASSERT_OK(admin.PublishModel("m", {{"t", "t"}}));
  EXPECT_TRUE(denied(writer.DropModel("m"), "changing a model"));
  EXPECT_TRUE(denied(writer.Restore("a", {.force = true}), "forcing a restore"));
  EXPECT_TRUE(denied(writer.DropTable("t"), "dropping a table"));

  const Store reader = OpenAs(Role::kRead);
  const Table read_only = Must(reader.GetTable("t"));
  const absl::Status write = read_only.Assign(keys, row);
  EXPECT_TRUE(denied(write, "writing rows"));
  EXPECT_NE(OutcomeOf(write), WriteOutcome::kUnknown);
  ASSERT_OK(Must(read_only.CreateCache({.size_bytes = kMiB, .device = "cpu"})).Lookup(keys, row));
  EXPECT_EQ(row[0], -2);
  EXPECT_EQ(Must(reader.ListCheckpoints()).size(), 1U);
  EXPECT_OK(reader.CreateModelCache("m"));
}

TEST_F(Security, AWriterDeletesOnlyTheCheckpointsThatItsTokenHasMade) {
  using ::testing::ElementsAre;
  options_.security.TokensOf(Role::kWrite).token = "the-secret-of-another-writer";
  Start();
  const Store writer = OpenAs(Role::kWrite);
  const Store other = Must(Open("the-secret-of-another-writer"));
  const Store admin = OpenAs(Role::kAdmin);
  ASSERT_OK(writer.CreateTable("t", {.dim = 1}));
  ASSERT_OK(admin.Checkpoint("admins"));
  ASSERT_OK(writer.Checkpoint("first"));
  ASSERT_OK(other.Checkpoint("others"));
  EXPECT_THAT(Must(writer.Checkpoint("second", {.keep = 2})).deleted, ElementsAre());
  EXPECT_THAT(Must(writer.Checkpoint("third", {.keep = 2})).deleted, ElementsAre("first"));
  for (const char* name : {"admins", "others"}) {
    EXPECT_TRUE(Fails(writer.DeleteCheckpoint(name), StatusCode::kPermissionDenied, "admin role"));
  }
  EXPECT_OK(OpenAs(Role::kWrite).DeleteCheckpoint("second"));
  EXPECT_OK(admin.DeleteCheckpoint("others"));
  EXPECT_THAT(Must(admin.Checkpoint("last", {.keep = 1})).deleted, ElementsAre("admins", "third"));
}

TEST_F(Security, OnlyAnAdminBringsModelsBack) {
  Start();
  const Store writer = OpenAs(Role::kWrite);
  const Store admin = OpenAs(Role::kAdmin);
  ASSERT_OK(writer.CreateTable("t", {.dim = 1}));
  ASSERT_OK(admin.PublishModel("m", {{"t", "t"}}));
  ASSERT_OK(writer.Checkpoint("a"));
  ASSERT_OK(admin.DropModel("m"));
  EXPECT_TRUE(Fails(writer.Restore("a"), StatusCode::kPermissionDenied, "models"));
  EXPECT_OK(writer.Restore("a", {.tables = {"t"}}));
  EXPECT_FALSE(admin.GetModel("m").ok());
  EXPECT_OK(admin.Restore("a"));
  EXPECT_OK(admin.GetModel("m"));
}

TEST_F(Security, CallsOfEverySizeGoThroughTlsFromManyThreads) {
  Start();
  const Table table = Must(OpenAs(Role::kWrite).CreateTable("t", {.dim = 63}));
  const auto work = [&](Key first) {
    for (const size_t count : {0, 1, 7, 8, 16, 17, 64, 65, 66, 1000, 20'000}) {
      std::vector<Key> keys(count);
      std::vector<float> rows(count * 63);
      std::iota(keys.begin(), keys.end(), first);
      std::iota(rows.begin(), rows.end(), static_cast<float>(count));
      ASSERT_OK(table.Assign(keys, rows));
      ASSERT_TRUE(Must(table.Lookup(keys)) == rows) << count;
    }
  };
  std::vector<std::future<void>> threads(3);
  for (size_t i = 0; i < threads.size(); ++i)
    threads[i] = std::async(std::launch::async, work, i << 32);
}

TEST_F(Security, ClientsAreToldWhatIsWrong) {
  Start();
  const auto unauthenticated = [](const auto& result, const char* cause) {
    EXPECT_THAT(std::string(result.status().message()), Not(HasSubstr("secret")));
    return Fails(result, StatusCode::kUnauthenticated, cause);
  };
  const std::string token = TokenOf(Role::kRead);
  EXPECT_TRUE(unauthenticated(Open(""), "HOTROW_TOKEN"));
  EXPECT_TRUE(unauthenticated(Open(token + "?"), "not one of this server's"));
  for (const std::string& shown : {std::string(), token}) {
    EXPECT_TRUE(Fails(Store::Open(target(), {.token = shown}), StatusCode::kFailedPrecondition,
                      "takes only TLS"));
  }
  const Certificate other(dir_ / "other");
  EXPECT_TRUE(unauthenticated(Store::Open(target(), {.ca_file = other.cert}),
                              "not trusted by the CA file"));
  EXPECT_TRUE(
      unauthenticated(Store::Open(fmt::format("hotrow://localhost:{}", server_->address().port),
                                  {.ca_file = certificate_.cert}),
                      "is not for host \"localhost\""));
  EXPECT_TRUE(Fails(Store::Open(target(), {.token_file = dir_ / "none"}),
                    StatusCode::kInvalidArgument, "No such file"));
  EXPECT_TRUE(Fails(Store::Open(target(), {.ca_file = certificate_.key}),
                    StatusCode::kInvalidArgument, "not PEM text with a CERTIFICATE"));

  const Store connected = OpenAs(Role::kRead);
  const Certificate brief(dir_ / "server", "IP:127.0.0.1", 3);
  ASSERT_OK(server_->Reload());
  EXPECT_TRUE(Eventually([&] { return !Open(token).ok(); }));
  EXPECT_TRUE(unauthenticated(Open(token), "has expired"));
  EXPECT_TRUE(Eventually([&] { return !Must(connected.GetStatus()).problems.empty(); }));
}

TEST_F(Security, AClientOverTheLimitOfConnectionsKeepsTrying) {
  options_.max_connections = 1;
  Start();
  const Store first = OpenAs(Role::kRead);
  EXPECT_TRUE(Fails(Store::Open(target(), {.timeout = Seconds(0.5), .ca_file = certificate_.cert}),
                    StatusCode::kDeadlineExceeded, "limit of connections"));
}

TEST_F(Security, ATlsClientIsToldOfAPlainServer) {
  options_.security.tls_cert = options_.security.tls_key = "";
  Start();
  EXPECT_TRUE(
      Fails(Open(TokenOf(Role::kRead)), StatusCode::kFailedPrecondition, "does not speak TLS"));
  EXPECT_OK(Store::Open(target(), {.token = TokenOf(Role::kRead)}));
}

TEST_F(Security, AClientThatForgotTlsDoesNotSendItsToken) {
  const Listener listener = Must(Listener::Open({"127.0.0.1", 0}));
  auto dialled = std::async(std::launch::async, [&] {
    return wire::Dial(listener.address, {.token = TokenOf(Role::kAdmin)}, InAMinute()).status();
  });
  Start();
  const RawSocket client(listener.Accept(false));
  const RawSocket server(server_->address().port);
  const std::string request = client.ReceiveFrame().value();
  EXPECT_THAT(request, Not(HasSubstr("secret")));
  server.SendFrame(request);
  client.SendFrame(server.ReceiveFrame().value());
  ASSERT_EQ(client.ReceiveFrame(), std::nullopt);
  EXPECT_THAT(std::string(dialled.get().message()), HasSubstr("takes only TLS"));
}

TEST_F(Security, TokensAndCertificatesAreReplacedWhileItServes) {
  Start();
  const std::string file = Write("client", TokenOf(Role::kRead));
  const Store following =
      Must(Store::Open(target(), {.token_file = file, .ca_file = certificate_.cert}));
  const Store fixed = OpenAs(Role::kRead);

  Write("read", "short");
  EXPECT_TRUE(Fails(server_->Reload(), StatusCode::kInvalidArgument, "line 1"));
  EXPECT_OK(fixed.ListTables());

  Write("read", "a-newer-token-for-readers");
  Write("client", "a-newer-token-for-readers");
  ASSERT_OK(server_->Reload());
  EXPECT_OK(following.ListTables());
  EXPECT_EQ(fixed.ListTables().status().code(), StatusCode::kUnauthenticated);

  const Certificate renewed(dir_ / "server");
  EXPECT_FALSE(Open(TokenOf(Role::kAdmin)).ok());
  ASSERT_OK(server_->Reload());
  EXPECT_OK(Open(TokenOf(Role::kAdmin)));
  EXPECT_OK(following.ListTables());
}

TEST_F(Security, AServerNamesWhatIsWrongWithItsFiles) {
  const auto refuses = [&](const std::function<void(service::ServerOptions&)>& spoil,
                           const char* cause) {
    service::ServerOptions options = options_;
    spoil(options);
    EXPECT_TRUE(Fails(service::Server::Start(options), StatusCode::kInvalidArgument, cause));
    EXPECT_FALSE(std::filesystem::exists(options.engine.directory));
  };
  const Certificate old(dir_ / "old", "IP:127.0.0.1", -60);
  refuses([&](auto& o) { o.security = {.tls_cert = old.cert, .tls_key = old.key}; }, "expired at");
  refuses([&](auto& o) { o.security.tls_key = old.key; }, "is not the key of");
  refuses([&](auto& o) { o.security.tls_key = ""; }, "both --tls-cert and --tls-key");
  refuses([&](auto& o) { o.security.tls_cert = dir_ / "none"; }, "No such file");
  refuses([&](auto& o) { o.security.tokens[0].file = dir_ / "none"; },
          "cannot read the token file");
  refuses([&](auto& o) { o.security.tokens[0].token = TokenOf(Role::kAdmin); },
          "both the read role and the admin");
  options_.cluster.emplace().advertise = Address{"127.0.0.2", 1};
  refuses([](auto&) {}, "needs --tls-ca");
  options_.security.tls_ca = certificate_.cert;
  refuses([](auto&) {}, "is not for host \"127.0.0.2\"");
  options_.cluster->advertise.reset();
  refuses([](auto& o) { o.security.TokensOf(Role::kAdmin) = {}; }, "--admin-token-file");
}

TEST_F(Security, ATokenFileReadsAlikeHoweverItWasSaved) {
  const std::string a(16, 'a');
  const std::string b(16, 'b');
  for (const char* form :
       {"{}\n{}", "\ufeff{}\r\n{}\r\n", "{}\r{}\r", "# Ours\n\n  {}\t\n{}\n\n"}) {
    EXPECT_EQ(Must(ReadTokenFile(Write("f", fmt::format(fmt::runtime(form), a, b)))),
              (std::vector{a, b}));
  }
  for (const auto& [text, cause] :
       std::map<std::string, std::string>{{"# none\n", "has no token"},
                                          {fmt::format("\nadmin {}", a), "line 2"},
                                          {std::string("a\0b\0", 4), "UTF-16"}}) {
    const absl::Status status = ReadTokenFile(Write("f", text)).status();
    EXPECT_TRUE(Fails(status, StatusCode::kInvalidArgument, cause));
    EXPECT_THAT(std::string(status.message()), Not(HasSubstr(a)));
  }
}

TEST_F(Security, StrangersCannotKeepAConnection) {
  Start();
  const Store store = OpenAs(Role::kRead);
  const RawSocket silent(server_->address().port);
  const RawSocket halfway(server_->address().port);
  halfway.Send("\x16\x03\x01");
  const wire::Channel unnamed = Must(wire::Dial(server_->address(), {Trust()}, InAMinute()));
  EXPECT_TRUE(
      Eventually([&] { return silent.HungUp() && halfway.HungUp() && unnamed.socket->IsStale(); }));
  EXPECT_OK(store.ListTables());
}

}  // namespace
}  // namespace hotrow::test
