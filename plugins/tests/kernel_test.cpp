#include <doctest/doctest.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "hps/device.hpp"
#include "hps/index.hpp"
#include "hps/lookup.hpp"
#include "hps/placement.hpp"
#include "tests/fixtures.hpp"

namespace hps::test {
namespace {

bool indexes_last_rows(const Keys& keys, unsigned threads) {
  const Index index(keys.data(), keys.size(), threads);
  std::map<int64_t, uint64_t> rows;
  for (const int64_t absent : {int64_t{0}, int64_t{-1}, INT64_MIN, INT64_MAX}) rows[absent] = kNoRow;
  for (const int64_t absent : random_keys(50, 99)) rows[absent] = kNoRow;
  for (size_t row = 0; row < keys.size(); ++row) rows[keys[row]] = row;
  return std::all_of(rows.begin(), rows.end(),
                     [&](const auto& entry) { return find_row(index.view(), entry.first) == entry.second; });
}

// Address space that takes memory only where it is touched.
struct Reserved {
  explicit Reserved(size_t floats) : bytes(floats * sizeof(float)) {
    void* address =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(address != MAP_FAILED);
    data = static_cast<float*>(address);
  }
  ~Reserved() { munmap(data, bytes); }

  size_t bytes;
  float* data;
};

TEST_CASE("the index holds any key, and the last row of a repeated one") {
  for (const unsigned threads : {1u, 2u, 7u}) {
    CAPTURE(threads);
    CHECK(indexes_last_rows({0, -1, INT64_MIN, INT64_MAX, -1, 1}, threads));
    CHECK(indexes_last_rows(Keys(100, 5), threads));
    for (const size_t count : {1u, 2u, 3u, 17u, 64u, 2048u, 5001u}) {
      CAPTURE(count);
      Keys keys = random_keys(count, count);
      CHECK(indexes_last_rows(keys, threads));
      for (int64_t& key : keys) key %= static_cast<int64_t>(count);
      CHECK(indexes_last_rows(keys, threads));
    }
  }
}

TEST_CASE("collisions run on into the next thread's buckets, and round the end") {
  constexpr uint64_t kRows = 40;
  const uint64_t capacity = HashedKeys::buckets_for(kRows);
  for (const uint64_t home : {capacity / 2, capacity - 1}) {
    Keys keys;
    for (int64_t key = 0; keys.size() < kRows / 2; key += 1000) {
      if (home_bucket(key, capacity) == home) keys.push_back(key);
    }
    const Keys again = keys;
    keys.insert(keys.end(), again.rbegin(), again.rend());
    for (const unsigned threads : {1u, 2u, 16u}) CHECK(indexes_last_rows(keys, threads));
  }
}

TEST_CASE("strided keys don't cluster") {
  constexpr int64_t kRows = 20000;
  for (const int shift : {3, 10, 32, 48}) {
    Keys keys;
    for (int64_t key = 0; key < kRows; ++key) keys.push_back(key << shift);
    const Index index(keys.data(), keys.size(), 2);
    const IndexView view = index.view();
    REQUIRE(view.kind == IndexKind::kHashed);
    uint64_t steps = 0;
    for (uint64_t at = 0; at < view.size; ++at) {
      const Bucket& bucket = static_cast<const Bucket*>(view.entries)[at];
      for (uint32_t entry = 0; entry < bucket.used; ++entry) {
        steps += (at + view.size - home_bucket(bucket.keys[entry], view.size)) % view.size;
      }
    }
    CHECK(steps < kRows * 12 / 100);  // a random hash needs about 0.09 a key
  }
}

TEST_CASE("the index takes nothing for consecutive keys, and never over 20 bytes a row") {
  const auto bytes_a_row = [](const Keys& keys) {
    CHECK(indexes_last_rows(keys, 2));
    return static_cast<double>(Index(keys.data(), keys.size(), 2).bytes()) / static_cast<double>(keys.size());
  };
  for (const int64_t lowest : {INT64_MIN, int64_t{-500}, INT64_MAX - 1000}) {
    Keys keys(1000);
    std::iota(keys.begin(), keys.end(), lowest);
    CHECK(bytes_a_row(keys) == 0);
    std::swap(keys[1], keys[2]);
    CHECK(bytes_a_row(keys) == 4);
  }
  CHECK(bytes_a_row({1, 1, 3}) == 4);
  CHECK(bytes_a_row({0, 1, 2, 15}) == 16);
  CHECK(indexes_last_rows({INT64_MAX, INT64_MIN}, 1));
  CHECK(indexes_last_rows({}, 1));
  for (const size_t count : {7u, 100u, 5001u}) CHECK(bytes_a_row(random_keys(count, 1)) <= 20);
  CHECK_REFUSED(Index(nullptr, uint64_t{1} << 32, 1), "at most 4294967295 rows");
}

TEST_CASE("float16's special values are widened exactly") {
  CHECK(from_half(0x0001) == 0x1p-24f);
  CHECK(from_half(0x7bff) == 65504);
  CHECK(from_half(0xfc00) == -INFINITY);
  CHECK(std::signbit(from_half(0x8000)));
  CHECK(std::isnan(from_half(0x7e00)));
}

TEST_CASE("placement takes hot rows first, and numbers every row once") {
  const Placement placement(200, 4, {199, 64, 199, 1});
  std::vector<uint64_t> on_gpu;
  std::vector<uint64_t> positions;
  for (uint64_t row = 0; row < 200; ++row) {
    if (placement.on_gpu(row)) on_gpu.push_back(row);
    CHECK(placement.on_gpu(row) == (placement.position(row) < 4));
    positions.push_back(placement.position(row));
  }
  CHECK(on_gpu == std::vector<uint64_t>{0, 1, 64, 199});
  std::vector<uint64_t> all(200);
  std::iota(all.begin(), all.end(), 0);
  std::sort(positions.begin(), positions.end());
  CHECK(positions == all);

  CHECK(placement.moves_rows());
  CHECK(!Placement(128, 128, {100}).moves_rows());
  CHECK(!Placement(128, 0, {100}).moves_rows());
  CHECK(!Placement(200, 2, {9, 8, 7}).on_gpu(7));
}

TEST_CASE("16-byte pieces are used where the width and the output's address allow") {
  alignas(16) float output[8];
  const auto floats_per_access = [](uint32_t width, float* target) {
    TableView table{};
    table.width = width;
    uint32_t floats = 0;
    dispatch_lookup(table, {nullptr, KeyType::kInt64, 1, target},
                    [&](auto variant, const Geometry&) { floats = decltype(variant)::kFloats; });
    return floats;
  };
  CHECK(floats_per_access(128, output) == 4);
  CHECK(floats_per_access(6, output) == 1);
  CHECK(floats_per_access(128, output + 1) == 1);
}

TEST_CASE("the grid gives each piece a thread, up to a warp a key and a limit on blocks") {
  CHECK(plan_geometry(1, 1).threads == 256);
  CHECK(plan_geometry(257, 1).threads == 512);
  CHECK(plan_geometry(64, 3).lane_bits == 2);
  CHECK(plan_geometry(1024, 32).threads == 1024 * 32);
  CHECK(plan_geometry(1024, 500).threads == 1024 * 32);
  CHECK(plan_geometry(uint64_t{1} << 40, 32).threads == uint64_t{Geometry::kMaxBlocks} * 256);
}

TEST_CASE("a grid smaller than the request strides over it") {
  Keys keys(1000);
  std::iota(keys.begin(), keys.end(), 0);
  Vectors vectors(keys.size() * 12);
  std::iota(vectors.begin(), vectors.end(), 1.0f);
  const Index index(keys.data(), keys.size(), 1);
  const TableView table{index.view(), vectors.data(), nullptr, keys.size(), 12, 0, false};

  Vectors output(vectors.size());
  const Geometry one_block{2, 256};
  for (uint64_t thread = 0; thread < one_block.threads; ++thread) {
    lookup_thread<RowFormat::kFloat32, 4>(table, {keys.data(), KeyType::kInt64, keys.size(), output.data()},
                                          one_block, thread);
  }
  CHECK(output == vectors);
}

TEST_CASE("both tiers and the output may exceed 2^32 elements") {
  constexpr uint32_t kWidth = 4096;
  constexpr uint64_t kRows = (uint64_t{1} << 32) / kWidth + 2;
  constexpr uint64_t kLast = (kRows - 1) * kWidth;
  const Reserved on_gpu(kRows * kWidth), on_host(kRows * kWidth), far_output(kRows * kWidth);
  on_gpu.data[kLast] = 11;
  on_host.data[kLast] = 22;

  const Keys stored{7, 8};
  Index index(stored.data(), stored.size(), 1);
  index.renumber([](uint64_t row) { return (row + 1) * kRows - 1; }, 1);
  const TableView table{index.view(), on_gpu.data, on_host.data, kRows, kWidth, 0, false};

  Vectors output(2 * kWidth);
  device::launch_lookup(0, table, {stored.data(), KeyType::kInt64, 2, output.data()}, nullptr);
  CHECK(output[0] == 11);
  CHECK(output[kWidth] == 22);

  const Keys many(kRows, 8);
  lookup_thread<RowFormat::kFloat32, 4>(table, {many.data(), KeyType::kInt64, kRows, far_output.data},
                                        {0, kRows}, kRows - 1);
  CHECK(far_output.data[kLast] == 22);
}

}  // namespace
}  // namespace hps::test
