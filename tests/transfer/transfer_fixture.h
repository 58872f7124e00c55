#ifndef HOTROW_TESTS_TRANSFER_TRANSFER_FIXTURE_H_
#define HOTROW_TESTS_TRANSFER_TRANSFER_FIXTURE_H_

#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "hotrow/hotrow.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {

using Rows = std::map<Key, std::vector<float>>;

// The numbers as they lie in memory, or each with its bytes reversed.
template <typename Number>
std::string Bytes(const std::vector<Number>& numbers, bool big_endian = false) {
  std::string bytes;
  for (const Number& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    if (big_endian) std::reverse(bytes.end() - sizeof number, bytes.end());
  }
  return bytes;
}

inline std::string NpyFile(const std::string& descr, const std::string& shape,
                           const std::string& data, bool fortran = false) {
  const std::string header = "{'descr': '" + descr +
                             "', 'fortran_order': " + (fortran ? "True" : "False") +
                             ", 'shape': (" + shape + "), }  \n";
  return std::string("\x93NUMPY\x01\x00", 8) +
         Bytes<uint16_t>({static_cast<uint16_t>(header.size())}) + header + data;
}

inline std::string SokFile(uint32_t kind, uint32_t dtype, const std::string& data) {
  return std::string(255, ' ') + "t" + Bytes<uint32_t>({kind}, true) + std::string(32, ' ') +
         Bytes<uint32_t>({dtype}, true) + data;
}

inline std::string TensorFile(const std::string& json, const std::string& data) {
  return Bytes<uint64_t>({json.size()}) + json + data;
}

inline std::string TensorEntry(const std::string& name, const std::string& dtype,
                               const std::string& shape, int begin, int end) {
  return "\"" + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + std::to_string(begin) + "," + std::to_string(end) + "]}";
}

inline std::set<std::string> NamesIn(const std::string& directory) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    names.insert(entry.path().filename());
  }
  return names;
}

inline Rows RowsOf(const Store& store, const std::string& name) {
  Rows rows;
  const Table table = Must(store.GetTable(name));
  EXPECT_OK(table.Scan([&](const ScanBatch& batch) {
    for (size_t i = 0; i < batch.keys.size(); ++i) {
      const auto row = batch.rows.subspan(i * table.dim(), table.dim());
      rows[batch.keys[i]].assign(row.begin(), row.end());
    }
    return absl::OkStatus();
  }));
  return rows;
}

// A directory for files, and a store in another.
class TransferTest : public ::testing::Test {
 protected:
  // Returns the path.
  std::string Write(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories(std::filesystem::path(files_ / name).parent_path());
    std::ofstream(files_ / name, std::ios::binary) << bytes;
    return files_ / name;
  }

  std::string WriteGzip(const std::string& name, const std::string& bytes) const {
    gzFile file = gzopen(Write(name, "").c_str(), "wb1");
    EXPECT_EQ(gzfwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
    EXPECT_EQ(gzclose(file), Z_OK);
    return files_ / name;
  }

  // Of `count` rows whose first value is their number. It is written a row at a time.
  std::string WriteLargeNpy(const std::string& name, size_t count, size_t dim,
                            float last = 1) const {
    const std::string shape = std::to_string(count) + ", " + std::to_string(dim);
    std::ofstream file(Write(name, NpyFile("<f4", shape, "")), std::ios::binary | std::ios::app);
    std::vector<float> row(dim, 1);
    for (size_t i = 0; i < count; ++i) {
      row.front() = static_cast<float>(i);
      if (i + 1 == count) row.back() = last;
      file.write(reinterpret_cast<const char*>(row.data()), sizeof(float) * dim);
    }
    return files_ / name;
  }

  // What the file gives a new table.
  Rows Imported(const std::string& path, const ImportOptions& options = {}) {
    const std::string name = "t" + std::to_string(++tables_);
    const absl::StatusOr<TransferResult> result = store_.Import(name, path, options);
    EXPECT_OK(result);
    return result.ok() ? RowsOf(store_, name) : Rows();
  }

  // For EXPECT_TRUE: whether the import fails with `text`, and creates no table.
  ::testing::AssertionResult Rejects(
      const std::string& path, const std::string& text, const ImportOptions& options = {},
      absl::StatusCode code = absl::StatusCode::kInvalidArgument) const {
    const absl::Status status = store_.Import("rejected", path, options).status();
    if (store_.DropTable("rejected").ok()) {
      return ::testing::AssertionFailure() << "a table was created, with " << status;
    }
    return Fails(status, code, text);
  }

  const TempDir files_;
  const TempDir store_dir_;
  const Store store_ = Must(Store::Open(store_dir_.path(), {.memory_bytes = 16 * kMiB}));
  int tables_ = 0;
};

}  // namespace hotrow::test

#endif  // HOTROW_TESTS_TRANSFER_TRANSFER_FIXTURE_H_
