// Checkpoint manifests, files to import, and configurations.

#include "tests/support/files.h"
#include "absl/strings/str_split.h"
#include "cli/server_settings.h"
#include "client/checkpoint/manifest.h"
#include "client/transfer/row_source.h"
#include "common/net/tokens.h"
#include "hotrow/store.h"
#include "tests/fuzz/targets.h"
#include "tests/support/temp_dir.h"

namespace hotrow::fuzz {
namespace {

// Separates the pages or the files of one input.
constexpr char kDivider[] = "\n====\n";

std::vector<std::string> PartsOf(std::string_view input) {
  return absl::StrSplit(std::string(input), kDivider);
}

class ManifestTarget final : public Target {
 public:
  std::vector<std::string> Seeds() override {
    internal::Manifest manifest;
    manifest.info.metadata = {{"step", "100"}};
    manifest.info.tables = {{"a", {.dim = 2, .optimizer = Optimizer::kFtrl}, 5},
                            {"b", {.dim = 1}, 0}};
    manifest.pieces = {{{0, 99, 2, {{1, 100}, {2, 50}}}, {100, UINT64_MAX, 3, {{3, 70}}}},
                       {{0, UINT64_MAX}}};
    return EncodeManifest(1, manifest);
  }

  // What it takes, it must also write and read back.
  bool Run(std::string_view input) override {
    absl::StatusOr<internal::Manifest> manifest = Decode(PartsOf(input));
    if (manifest.ok()) Require(Decode(EncodeManifest(1, *manifest)).status());
    return manifest.ok();
  }

 private:
  static absl::StatusOr<internal::Manifest> Decode(const std::vector<std::string>& pages) {
    return internal::DecodeManifest("c", [&](uint32_t page) -> absl::StatusOr<std::string> {
      if (page >= pages.size()) return absl::DataLossError("a page is missing");
      return pages[page];
    });
  }
};

// An input is a letter that picks the files' names, and then the files.
class ImportTarget final : public Target {
 public:
  std::vector<std::string> Seeds() override {
    const test::TempDir scratch;
    const Store store = Required(Store::Open(scratch / "store", {.memory_bytes = kMiB}));
    Require(Required(store.CreateTable("t", {.dim = 2}))
                .Assign(std::vector<Key>{7, 8}, std::vector<float>{0.5, -1, 3, 1e-3}));
    for (const char* name : {"t.csv", "t.npy", "t.safetensors"})
      Required(store.Export("t", scratch / name));
    Required(store.Export("t", scratch / "dump", {.format = FileFormat::kHugeCtr}));
    const auto read = [&](const char* name) { return test::ReadFile(scratch / name); };
    const std::string dump = read("dump/key") + kDivider + read("dump/emb_vector");
    return {"a" + read("t.csv"),
            "a\ufeffTitle\r\nsep=;\r\nid;x;y\r\n\"7\";0,5;-1\r\n8;3;1e-3\r\n",
            "b" + read("t.npy") + kDivider + read("t.keys.npy"),
            "c" + read("t.safetensors"),
            "d2 2\nking 0.5 -1\nqueen 3 0.001\n",
            "d1 2\nking " + read("dump/emb_vector").substr(0, 8) + "\n",
            "e" + dump,
            "f" + dump,
            "g" + read("t.npy") + kDivider + "id\n1\n-2\n",
            "a7\t0.5,-1\n8\t3,0.001\n",
            "f" + dump + kDivider + R"({"dist_type": "roundrobin", "embedding_dim": 2})"};
  }

  bool Run(std::string_view input) override {
    static const std::vector<std::vector<std::string>> kLayouts = {
        {"t.csv"},
        {"t.npy", "t.keys.npy"},
        {"t.safetensors"},
        {"t.vec"},
        {"key", "emb_vector", "slot_id"},
        {"t_emb_keys.rank_0.world_size_1", "t_emb_values.rank_0.world_size_1", "t_opt_args.json"},
        {"rows.npy", "keys"},
        {"t-key", "t-weight", "meta_info"},
        {"unnamed"}};
    if (input.empty()) return false;
    const std::vector<std::string>& names =
        kLayouts[static_cast<uint8_t>(input[0] - 'a') % kLayouts.size()];
    const std::vector<std::string> parts = PartsOf(input.substr(1));
    for (const auto& file : std::filesystem::directory_iterator(directory_.path()))
      std::filesystem::remove(file);
    for (size_t i = 0; i < std::min(names.size(), parts.size()); ++i)
      test::WriteFile(directory_ / names[i], parts[i]);
    ImportOptions options = {.text_keys = input[0] < 0};
    if (names.back() == "keys") options.key_file = directory_ / "keys";
    return ReadAll(directory_ / names[0], options).ok();
  }

 private:
  static absl::Status ReadAll(const std::string& path, const ImportOptions& options) {
    HOTROW_ASSIGN_OR_RETURN(const FileFormat format, transfer::DetectFormat(path, options));
    HOTROW_ASSIGN_OR_RETURN(const auto source, transfer::OpenSource(path, format, options));
    HOTROW_CHECK(source->dim() >= 1 && source->dim() <= kMaxDim);
    for (transfer::RowBlock block;;) {
      HOTROW_RETURN_IF_ERROR(source->Next(block));
      HOTROW_CHECK(block.rows.size() == block.keys.size() * source->dim());
      if (block.keys.empty()) return absl::OkStatus();
      HOTROW_CHECK(!source->PlaceOf(block.keys.size() - 1).empty());
    }
  }

  const test::TempDir directory_;
};

class ConfigTarget final : public Target {
 public:
  std::vector<std::string> Seeds() override {
    return {
        "data_dir = 'd'\nlisten = \"[::1]:7700\" # Here.\nmemory = \"1.5GiB\"\nshards = 0x10\n"
        "direct_io = false\ndurability = \"\"\"sync\"\"\"\ninsecure = true\nhttp = 'h:1'\n",
        "\ufeffdata_dir = \"\\u00e9\"\r\netcd = [\"http://a\", 'http://b']\r\ncluster = 'c'\r\n"
        "node = 'n'\r\nweight = 1.5e0\r\nreplicas = 3\r\nmin_copies = 2\r\nrepair_after = 1_0\r\n"};
  }

  bool Run(std::string_view input) override {
    test::WriteFile(path_, input);
    ReadTokenFile(path_).IgnoreError();
    cli::Arguments arguments;
    arguments.Add("--config", path_);
    return cli::ReadServerOptions(arguments).ok();
  }

 private:
  const test::TempDir directory_;
  const std::string path_ = directory_ / "hotrow.toml";
};

}  // namespace

std::unique_ptr<Target> MakeManifestTarget() { return std::make_unique<ManifestTarget>(); }
std::unique_ptr<Target> MakeImportTarget() { return std::make_unique<ImportTarget>(); }
std::unique_ptr<Target> MakeConfigTarget() { return std::make_unique<ConfigTarget>(); }

}  // namespace hotrow::fuzz
