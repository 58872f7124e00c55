// Where checkpoints are, by default and when a URL is given.

#include <fstream>

#include "tests/checkpoint/saved_rows.h"
#include "tests/cli/run_hotrow.h"

namespace hotrow::test {
namespace {

class PlacesTest : public ::testing::Test {
 protected:
  void Save(const std::string& target, const std::string& name) const {
    const Store store = OpenPatiently(target);
    FillTables(store, 1, 1, 4, 1);
    Must(store.Checkpoint(name));
  }
  void EmptyDataDirectory() const {
    for (const std::string& entry : EntriesOf(data_))
      std::filesystem::remove_all(data_ + "/" + entry);
  }

  const TempDir root_;
  const std::string data_ = root_ / "data";
};

TEST_F(PlacesTest, AServersCheckpointsOutliveTheEmptyingOfItsDirectory) {
  ServerProcess server(data_);
  EXPECT_THAT(EntriesOf(root_.path()), ::testing::ElementsAre("data"));
  Save(server.target(), "a");
  server.Kill();
  EmptyDataDirectory();
  server.Start();
  EXPECT_EQ(Must(OpenPatiently(server.target()).Restore("a")).tables[0].rows, 4);

  std::filesystem::remove_all(root_ / "data.checkpoints");
  Save(server.target(), "b");
  server.Kill();
  EmptyDataDirectory();
  EXPECT_THAT(CheckpointNames(OpenPatiently(data_)), ::testing::ElementsAre("b"));
}

TEST_F(PlacesTest, ThoseInsideTheDirectoryAreMovedOutByAServerAndStayAsPrivate) {
  namespace fs = std::filesystem;
  Save(data_, "a");
  EXPECT_THAT(EntriesOf(root_.path()), ::testing::ElementsAre("data"));
  fs::permissions(data_, fs::perms::owner_all);
  ServerProcess server(data_);
  EXPECT_THAT(Must(OpenPatiently(server.target()).Checkpoint("b", {.keep = 2})).deleted,
              ::testing::IsEmpty());
  server.Kill();
  EmptyDataDirectory();
  EXPECT_EQ(fs::status(root_ / "data.checkpoints").permissions(), fs::perms::owner_all);
  server.Start();
  EXPECT_THAT(CheckpointNames(OpenPatiently(server.target())), ::testing::ElementsAre("a", "b"));
}

TEST_F(PlacesTest, TheirDirectoryIsPrivateInADataDirectoryThatIsNot) {
  namespace fs = std::filesystem;
  for (const bool is_moved : {false, true}) {
    const std::string data = root_ / (is_moved ? "moved" : "new");
    fs::create_directory(data);
    fs::permissions(data, fs::perms::all);
    if (is_moved) Save(data, "a");
    const ServerProcess server(data);
    Save(server.target(), "b");
    EXPECT_EQ(fs::status(data + ".checkpoints").permissions(), fs::perms::owner_all);
  }
}

TEST_F(PlacesTest, TheyFollowADataDirectoryThatIsRenamedOrCopiedWithThem) {
  namespace fs = std::filesystem;
  using ::testing::ElementsAre;
  Save(ServerProcess(data_).target(), "a");
  fs::rename(data_, root_ / "new");
  EXPECT_THAT(CheckpointNames(OpenPatiently(root_ / "new")), ElementsAre("a"));
  fs::rename(root_ / "data.checkpoints", root_ / "new.checkpoints");
  EXPECT_THAT(CheckpointNames(OpenPatiently(root_ / "new")), ElementsAre("a"));

  for (const std::string suffix : {"", ".checkpoints"}) {
    fs::copy(root_ / ("new" + suffix), root_ / ("copy" + suffix),
             fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  }
  const ServerProcess copy(root_ / "copy");
  ASSERT_OK(OpenPatiently(copy.target()).DeleteCheckpoint("a"));
  EXPECT_THAT(CheckpointNames(OpenPatiently(root_ / "new")), ElementsAre("a"));
}

TEST_F(PlacesTest, AWorkerThatOutlivesItsStoreSwitchesToTheRestoredModel) {
  ServerProcess server(data_);
  const Store store = OpenPatiently(server.target());
  FillTables(store, 7, 1, 4, 1);
  ASSERT_OK(store.PublishModel("m", {{"items", "t0"}}));
  ASSERT_OK(store.Checkpoint("a"));
  const ModelCache model =
      Must(store.CreateModelCache("m", {.cache = {.size_bytes = kMiB, .device = "cpu"}}));
  server.Kill();
  EmptyDataDirectory();
  server.Start();
  ASSERT_OK(OpenPatiently(server.target()).Restore("a"));

  const ServedModel served = Must(model.Switch(Must(model.AwaitNext())));
  EXPECT_EQ(served.version().number, 1);
  Floats row(1);
  ASSERT_OK(served.cache().Lookup("items", Keys{3}, row));
  EXPECT_EQ(row, Floats{7});
  EXPECT_FALSE(Must(model.GetStatus()).next);
}

TEST_F(PlacesTest, ThoseThatCannotBeMovedAreStillFoundAndNothingIsOverwritten) {
  Save(data_, "a");
  std::filesystem::create_directory(root_ / "data.checkpoints");
  std::ofstream(root_ / "data.checkpoints/mine") << "precious";
  ServerProcess server(data_);
  EXPECT_OK(OpenPatiently(server.target()).VerifyCheckpoint("a"));
  EXPECT_THAT(server.process().err(), ::testing::HasSubstr("--checkpoint-dir"));
  EXPECT_THAT(EntriesOf(root_ / "data.checkpoints"), ::testing::ElementsAre("mine"));
}

TEST_F(PlacesTest, AUrlIsRefusedWhereverAPathIsWanted) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  const std::string refusal = "is a URL with the scheme \"s3\"";
  for (const std::string url : {"s3://b/p", "s3:/b/p"}) {
    EXPECT_TRUE(Fails(Store::Open(data_, {.checkpoint_directory = url}), kInvalid, refusal));
    EXPECT_TRUE(Fails(Store::Open(url), kInvalid, ""));
    EXPECT_TRUE(Refused(RunHotrow(data_, {"serve", "--data-dir", url, "--listen", "127.0.0.1:0"}),
                        2, refusal));
  }
  std::ofstream(root_ / "hotrow.toml")
      << "data_dir = 'data'\nlisten = '127.0.0.1:0'\ncheckpoint_dir = 's3://key:secret@b/p'\n";
  const Outcome configured = RunHotrow(data_, {"serve", "--config", root_ / "hotrow.toml"});
  EXPECT_TRUE(Refused(configured, 2, refusal));
  EXPECT_THAT(configured.err, ::testing::Not(::testing::HasSubstr("secret")));
  EXPECT_THAT(EntriesOf(root_.path()), ::testing::ElementsAre("hotrow.toml"));

  const Store store = Must(Store::Open(data_, {.checkpoint_directory = root_ / "12:00:/saved"}));
  FillTables(store, 1, 1, 4, 1);
  EXPECT_OK(store.Checkpoint("a"));
  EXPECT_TRUE(Fails(store.Export("t0", "s3://b/p.csv"), kInvalid, refusal));
  EXPECT_TRUE(Fails(store.Import("t", "s3://b/p.csv"), kInvalid, refusal));
}

}  // namespace
}  // namespace hotrow::test
