#include "hps/cached_table.hpp"

#include <doctest/doctest.h>

#include <future>

#include "hps/scanned_rows.hpp"
#include "tests/fixtures.hpp"
#include "tests/host_device.hpp"

namespace hps::test {
namespace {

// The files' rows, with a count of the keys asked for and a switch that cuts them off.
struct WatchedRows final : RowSource {
  explicit WatchedRows(const TableConfig& config) : files(config) {}

  uint64_t rows() const override { return files.rows(); }
  std::string identity() const override { return files.identity(); }
  std::string describe() const override { return "a test"; }
  std::vector<bool> fetch(const Keys& keys, uint8_t* vectors) const override {
    if (down) throw Error("The source is down.");
    asked += keys.size();
    return files.fetch(keys, vectors);
  }

  ScannedRows files;
  mutable std::atomic<size_t> asked{0};
  bool down = false;
};

struct Cached {
  explicit Cached(const TableConfig& config)
      : width(config.width),
        source(new WatchedRows(config)),
        table(config, std::unique_ptr<RowSource>(source), 0) {}

  template <typename Key = int64_t>
  Vectors look_up(const Keys& keys) const {
    const std::vector<Key> typed(keys.begin(), keys.end());
    Vectors vectors(keys.size() * width, -1);
    const KeyType type = sizeof(Key) == 4 ? KeyType::kInt32 : KeyType::kInt64;
    table.lookup({typed.data(), type, typed.size(), vectors.data()}, nullptr);
    return vectors;
  }

  uint32_t width;
  WatchedRows* source;
  CachedTable table;
};

TEST_CASE("a cached table is exact at any share, from several threads") {
  const TemporaryFolder folder;
  Keys stored = random_keys(400, 1);
  stored.insert(stored.end(), {0, -1, INT64_MIN, stored[0]});
  Sample sample(folder / "table", stored, 4);
  sample.config.default_value = 0.5f;
  for (const double share : {0.0, 0.3, 1.0}) {
    sample.config.gpu_share = share;
    const Cached cached(sample.config);
    const auto ask_often = [&](uint64_t seed) {
      bool exact = true;
      for (uint64_t round = 0; round < 10; ++round) {
        Keys keys = random_keys(20 + 10 * round, seed + round);
        for (int64_t& key : keys) {
          if (key % 5 != 0) key = stored[static_cast<uint64_t>(key) % stored.size()];
        }
        exact = exact && cached.look_up(keys) == sample.expected(keys);
      }
      return exact;
    };
    auto other = std::async(std::launch::async, ask_often, 100);
    CHECK(ask_often(200));
    CHECK(other.get());
    CHECK(cached.look_up(stored) == sample.expected(stored));
    CHECK(cached.look_up({}).empty());
  }
}

TEST_CASE("the GPU keeps the hot keys, then the first that are asked for, and no unknown one") {
  const TemporaryFolder folder;
  Sample sample(folder / "table", {1, 2, 3, 4, 5, 6}, 3);
  sample.config.gpu_share = 0.5;
  sample.config.hot_keys = write_file(folder / "hot", Keys{6, 99, 6});
  const Cached cached(sample.config);
  cached.source->asked = 0;
  const Keys keys{77, 2, 2, 6, 4, 1};
  CHECK(cached.look_up(keys) == sample.expected(keys));
  CHECK(cached.source->asked == 4);

  cached.source->down = true;
  CHECK(cached.look_up({4, 6, 2}) == sample.expected({4, 6, 2}));
  CHECK_REFUSED(cached.look_up({1}), "is down");
  CHECK_REFUSED(cached.look_up({77}), "is down");
  cached.source->down = false;
  CHECK(cached.look_up(keys) == sample.expected(keys));
}

TEST_CASE("a cached table's 32-bit keys are unsigned") {
  const TemporaryFolder folder;
  Sample sample(folder / "table", {7, 4294967294}, 2);
  sample.config.keys_are_32_bit = true;
  const Cached cached(sample.config);
  CHECK(cached.look_up<int32_t>({-2, 7, 8}) == Vectors{3, 4, 1, 2, 0, 0});
  CHECK(cached.look_up({4294967294, 4294967303}) == Vectors{3, 4, 0, 0});
}

TEST_CASE("a cached table refuses a graph capture, and a share that doesn't fit") {
  const TemporaryFolder folder;
  const Sample sample(folder / "table", {1, 2}, 2);
  device::host::capturing = true;
  CHECK_REFUSED(Cached(sample.config).look_up({1}), "Turn CUDA graphs off");
  device::host::capturing = false;
  device::host::gpu_capacity = 15;
  CHECK_REFUSED(Cached{sample.config}, "needs 16 bytes. Lower gpucacheper");
  device::host::gpu_capacity = SIZE_MAX;
}

}  // namespace
}  // namespace hps::test
