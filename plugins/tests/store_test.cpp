#include "hps/store.hpp"

#include <doctest/doctest.h>

#include <chrono>
#include <cmath>
#include <future>
#include <mutex>
#include <numeric>
#include <thread>

#include "hps/cached_table.hpp"
#include "hps/local_table.hpp"
#include "hps/scanned_rows.hpp"
#include "tests/fixtures.hpp"
#include "tests/host_device.hpp"

namespace hps::test {
namespace {

namespace host = device::host;

template <typename Key>
Vectors look_up(const Table& table, uint32_t width, const std::vector<Key>& keys) {
  Vectors output(keys.size() * width, NAN);
  table.lookup(
      {keys.data(), sizeof(Key) == 4 ? KeyType::kInt32 : KeyType::kInt64, keys.size(), output.data()},
      nullptr);
  return output;
}

bool answers(const Table& table, const Sample& sample, const Keys& keys) {
  return look_up(table, sample.config.width, keys) == sample.expected(keys);
}

TableStamps stamps_of(const fs::path& folder) {
  return {File(folder / "key").stamp_now(), File(folder / "emb_vector").stamp_now()};
}

void touch(const fs::path& path) {
  fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(1));
}

struct Machine {
  ~Machine() {
    CHECK(host::gpu_bytes == 0);
    CHECK(host::pinned_bytes == 0);
    host::gpu_capacity = SIZE_MAX;
    host::before_upload = nullptr;
    device::select(0);
  }

  TemporaryFolder folder;
};

TEST_CASE_FIXTURE(Machine, "every width, share and hot list gives the same answers") {
  Keys stored = random_keys(150, 1);
  stored.insert(stored.end(), {-1, INT64_MIN, 0, stored[3], stored[100]});
  Keys asked = random_keys(10, 2);
  asked.insert(asked.end(), stored.rbegin(), stored.rend());
  const fs::path hot = write_file(folder / "hot", Keys{-1, 12345, stored[140], stored[3], -1, stored[70]});

  for (const uint32_t width : {1u, 3u, 4u, 12u, 16u, 33u, 128u, 132u}) {
    Sample sample(folder / "table", stored, width);
    sample.config.default_value = -2.5f;
    for (const double share : {0.0, 0.02, 0.5, 1.0}) {
      for (const bool use_hot : {false, true}) {
        INFO("width ", width, ", share ", share, ", hot ", use_hot);
        sample.config.gpu_share = share;
        sample.config.hot_keys = use_hot ? std::optional(hot) : std::nullopt;
        CHECK(answers(LocalTable(TableFiles(sample.config), 0, 3), sample, asked));
      }
    }
  }
}

TEST_CASE_FIXTURE(Machine, "every row format and kind of index gives the stored values, in both tiers") {
  Keys consecutive(60), asked(90);
  std::iota(consecutive.begin(), consecutive.end(), -5);
  std::iota(asked.begin(), asked.end(), -20);
  Keys compact(consecutive.rbegin(), consecutive.rend()), sparse = compact;
  sparse.push_back(INT64_MAX);
  for (const RowFormat format : kRowFormats) {
    for (const Keys& stored : {consecutive, compact, sparse}) {
      for (const uint32_t width : {1u, 7u, 8u, 132u}) {
        INFO(name_of(format), ", width ", width, ", first key ", stored[0]);
        Sample sample(folder / "table", stored, width, format);
        sample.config.default_value = 0.1f;  // which float16 can't hold
        sample.config.gpu_share = 0.5;
        CHECK(answers(*acquire_table(sample.config), sample, asked));
        sample.config.hot_keys = write_file(folder / "hot", Keys{50, -4, 30});
        CHECK(answers(*acquire_table(sample.config), sample, asked));
        const CachedTable cached(sample.config, std::make_unique<ScannedRows>(sample.config), 0);
        for (int round = 0; round < 2; ++round) CHECK(answers(cached, sample, asked));
      }
    }
  }
}

TEST_CASE_FIXTURE(Machine, "a row format takes its own file, at its own size") {
  Sample sample(folder / "table", {1, 2, 3}, 4, RowFormat::kInt8);
  const auto table = acquire_table(sample.config);
  CHECK(host::gpu_bytes == 3 * (4 + 8));
  fs::resize_file(folder / "table/emb_vector.int8", 12);
  CHECK_REFUSED(acquire_table(sample.config), "3 vectors of 4 values in int8 (36 bytes), but has 12");
  sample.config.format = RowFormat::kFloat16;
  CHECK_REFUSED(acquire_table(sample.config), "emb_vector.fp16\": No such file");
}

TEST_CASE_FIXTURE(Machine, "a table is streamed in several chunks a thread") {
  const Keys stored = random_keys(2500, 3);
  Sample sample(folder / "table", stored, 1024);
  sample.config.gpu_share = 0.6;
  sample.config.hot_keys = write_file(folder / "hot", Keys(stored.begin() + 1100, stored.begin() + 2400));
  CHECK(answers(LocalTable(TableFiles(sample.config), 0, 2), sample, stored));
}

TEST_CASE_FIXTURE(Machine, "the share and the hot keys decide where rows are") {
  const Keys stored = random_keys(100, 4);
  Sample sample(folder / "table", stored, 8);
  sample.config.gpu_share = 0.03;
  sample.config.hot_keys =
      write_file(folder / "hot", Keys{stored[90], 1, stored[50], stored[70], stored[60]});
  const LocalTable table(TableFiles(sample.config), 0, 2);
  CHECK(host::gpu_bytes == 3 * 32 + 31 * sizeof(Bucket));
  CHECK(host::pinned_bytes == 97 * 32);
  for (size_t row = 0; row < stored.size(); ++row) {
    const bool on_gpu = find_row(table.view().index, stored[row]) < table.view().gpu_rows;
    CHECK(on_gpu == (row == 90 || row == 50 || row == 70));
  }
  CHECK(table.describe() ==
        text("100 rows of 8 floats, 3 on GPU 0 and 97 in pinned host memory, from ", sample.config.folder));
}

TEST_CASE_FIXTURE(Machine, "an empty request and an unaligned output are served") {
  const Sample sample(folder / "table", {5, 6}, 4);
  const auto table = acquire_table(sample.config);
  CHECK(answers(*table, sample, {}));
  const int64_t key = 6;
  Vectors output(6, -1);
  table->lookup({&key, KeyType::kInt64, 1, output.data() + 1}, nullptr);
  CHECK(output == Vectors{-1, 5, 6, 7, 8, -1});
}

TEST_CASE_FIXTURE(Machine, "int32 keys are signed with supportlonglong, and unsigned without, as in HPS") {
  Sample sample(folder / "table", {7, 4294967294, -5, INT32_MIN}, 1);
  const std::vector<int32_t> asked{7, -2, -5, INT32_MIN, -1};
  CHECK(look_up(*acquire_table(sample.config), 1, asked) == Vectors{1, 0, 3, 4, 0});

  sample.config.keys_are_32_bit = true;
  const auto table = acquire_table(sample.config);
  CHECK(look_up(*table, 1, asked) == Vectors{1, 2, 3, 4, 0});
  CHECK(look_up(*table, 1, Keys{4294967294, -5, 4294967296 + 7, 7 - 4294967296}) == Vectors{2, 3, 0, 0});

  Sample wide(folder / "wide", {7, 4294967296}, 1);
  wide.config.keys_are_32_bit = true;
  CHECK_REFUSED(acquire_table(wide.config), "holds the key 4294967296, which needs more than 32 bits");
}

TEST_CASE_FIXTURE(Machine, "files of the wrong size are refused") {
  Sample sample(folder / "table", {1, 2, 3}, 4);
  SUBCASE("width") {
    sample.config.width = 2;
    CHECK_REFUSED(acquire_table(sample.config), "should hold 3 vectors of 2 floats (24 bytes), but has 48");
  }
  SUBCASE("a byte too many") {
    fs::resize_file(folder / "table/emb_vector", 49);
    CHECK_REFUSED(acquire_table(sample.config), "(48 bytes), but has 49");
  }
  SUBCASE("part of a key") {
    fs::resize_file(folder / "table/key", 25);
    CHECK_REFUSED(acquire_table(sample.config), "should hold 8-byte keys, but has 25 bytes");
  }
  SUBCASE("empty") { CHECK_REFUSED(acquire_table(Sample(folder / "table", {}, 4).config), "is empty"); }
  SUBCASE("missing") {
    fs::remove(folder / "table/emb_vector");
    CHECK_REFUSED(acquire_table(sample.config), "emb_vector\": No such file");
  }
  SUBCASE("hot keys as text") {
    sample.config.hot_keys = write_file(folder / "hot", std::string("1\n2\n"));
    CHECK_REFUSED(acquire_table(sample.config), "hot\" should hold 8-byte keys");
  }
}

TEST_CASE_FIXTURE(Machine, "vectors are read from beyond 2^32 elements") {
  constexpr uint32_t kWidth = 1 << 16;
  constexpr uint64_t kRows = kWidth + 2;
  TableConfig config = Sample(folder / "table", Keys(kRows), 1).config;
  config.width = kWidth;
  fs::resize_file(folder / "table/emb_vector", kRows * kWidth * sizeof(float) - sizeof(float));
  const float last = 9;
  std::ofstream(folder / "table/emb_vector", std::ios::app)
      .write(reinterpret_cast<const char*>(&last), sizeof last);
  Vectors vector(kWidth);
  TableFiles(config).read_vectors(vector.data(), kRows - 1, 1);
  CHECK(vector.back() == last);
}

TEST_CASE_FIXTURE(Machine, "a stamp that doesn't match fails the load") {
  Sample sample(folder / "table", {1, 2, 3}, 4);
  sample.config.gpu_share = 0;
  sample.config.stamps = stamps_of(folder / "table");
  CHECK(answers(*acquire_table(sample.config), sample, {3, 1}));

  std::once_flag once;
  SUBCASE("keys") { touch(folder / "table/key"); }
  SUBCASE("vectors") { touch(folder / "table/emb_vector"); }
  SUBCASE("size") { sample.config.stamps->key.bytes += 8; }
  SUBCASE("written to during the load") {
    host::before_upload = [&] { std::call_once(once, touch, folder / "table/emb_vector"); };
  }
  SUBCASE("cut short during the load") {
    host::before_upload = [&] { fs::resize_file(folder / "table/emb_vector", 4); };
  }
  CHECK_REFUSED(acquire_table(sample.config), "The table has changed since conversion");
}

TEST_CASE_FIXTURE(Machine, "a stamp is checked even if the table is already loaded") {
  Sample sample(folder / "table", {1}, 4);
  const auto loaded = acquire_table(sample.config);
  sample.config.stamps = TableStamps{};
  CHECK_REFUSED(acquire_table(sample.config), "changed since conversion");
}

TEST_CASE_FIXTURE(Machine, "a file without a stamp may not change during the load either") {
  const Sample sample(folder / "table", {1}, 4);
  host::before_upload = [&] { touch(folder / "table/key"); };
  CHECK_REFUSED(acquire_table(sample.config), "changed while it was being read");
}

TEST_CASE_FIXTURE(Machine, "a table that doesn't fit says what it needs, and can be tried again") {
  Sample sample(folder / "table", random_keys(100, 5), 64);
  host::gpu_capacity = 10000;
  CHECK_REFUSED(acquire_table(sample.config),
                "up to 1984 bytes on the GPU for its index, 25600 there for vectors");
  CHECK(host::gpu_bytes == 0);
  host::gpu_capacity = SIZE_MAX;
  CHECK(answers(*acquire_table(sample.config), sample, random_keys(100, 5)));
}

TEST_CASE_FIXTURE(Machine, "a table is shared on its GPU, and freed with its last user") {
  const Sample sample(folder / "table", {1, 2}, 4);
  auto first = acquire_table(sample.config);
  const size_t one_copy = host::gpu_bytes;
  auto second = acquire_table(sample.config);
  CHECK(first.get() == second.get());

  device::select(1);
  CHECK(acquire_table(sample.config).get() != first.get());

  first.reset();
  CHECK(host::gpu_bytes == one_copy);
  CHECK(answers(*second, sample, {2}));
  second.reset();
  CHECK(host::gpu_bytes == 0);
}

TEST_CASE_FIXTURE(Machine, "eight GPUs that load at once share one host copy, which outlives the first") {
  const Keys stored = random_keys(100, 7);
  Sample sample(folder / "table", stored, 8);
  sample.config.gpu_share = 0.2;
  sample.config.hot_keys = write_file(folder / "hot", Keys{stored[90], stored[50]});
  std::vector<std::future<std::shared_ptr<const Table>>> loads;
  for (int gpu = 0; gpu < 8; ++gpu) {
    loads.push_back(std::async(std::launch::async, [&, gpu] {
      device::select(gpu);
      return acquire_table(sample.config);
    }));
  }
  std::vector<std::shared_ptr<const Table>> tables;
  for (auto& load : loads) tables.push_back(load.get());
  for (auto& table : tables) {
    CHECK(host::pinned_bytes == 80 * 32);
    CHECK(answers(*table, sample, stored));
    table.reset();
  }
}

TEST_CASE_FIXTURE(Machine, "a GPU whose load failed leaves no half-filled rows for the next") {
  const Keys stored = random_keys(100, 8);
  Sample sample(folder / "table", stored, 8);
  sample.config.gpu_share = 0.2;
  const auto shared = std::make_shared<HostRows>();
  host::before_upload = [] { throw Error("The copy failed."); };
  CHECK_REFUSED(LocalTable(TableFiles(sample.config), 0, 1, shared), "The copy failed");
  CHECK(host::pinned_bytes == 0);
  host::before_upload = nullptr;
  CHECK(answers(LocalTable(TableFiles(sample.config), 1, 1, shared), sample, stored));
}

TEST_CASE_FIXTURE(Machine, "host memory is what both the machine and the container can spare") {
  const auto put = [&](const char* name, const std::string& content) { write_file(folder / name, content); };
  CHECK(available_host_memory(folder / "") == UINT64_MAX);
  put("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 100 kB\n");
  put("sys/fs/cgroup/memory.max", "max\n");
  CHECK(available_host_memory(folder / "") == 102400);
  put("sys/fs/cgroup/memory.max", "5000\n");
  put("sys/fs/cgroup/memory.stat", "file 3000\nanon 1000\n");
  CHECK(available_host_memory(folder / "") == 4000);
  CHECK_REFUSED(PortableMemory(0, uint64_t{1} << 60), "are available");
}

TEST_CASE_FIXTURE(Machine, "a number of rows takes the share's place") {
  Sample sample(folder / "table", {1, 2, 3, 4}, 4);
  sample.config.gpu_share = 0.5;
  for (const uint64_t rows : {0u, 3u, 9u}) {
    sample.config.gpu_rows = rows;
    const auto table = acquire_table(sample.config);
    CHECK(host::gpu_bytes == std::min<uint64_t>(rows, 4) * 16);
    CHECK(answers(*table, sample, {4, 1, 7}));
  }
}

TEST_CASE_FIXTURE(Machine, "on demand, a table takes little of either memory and gives the same answers") {
  const Keys stored = random_keys(10000, 9);
  Sample sample(folder / "table", stored, 4);
  sample.config.on_demand = true;
  const auto table = acquire_table(sample.config);
  CHECK(host::gpu_bytes == 4096 * 16);
  CHECK(host::pinned_bytes == 0);
  for (int round = 0; round < 2; ++round) CHECK(answers(*table, sample, {stored[9999], 1, stored[0]}));
}

TEST_CASE_FIXTURE(Machine, "different settings are never shared") {
  Sample sample(folder / "table", {1, 2}, 4);
  sample.config.default_value = 1;
  const auto first = acquire_table(sample.config);
  SUBCASE("default") { sample.config.default_value = std::nextafter(1.0f, 2.0f); }
  SUBCASE("share") { sample.config.gpu_share = 0.5; }
  SUBCASE("rows") { sample.config.gpu_rows = 1; }
  SUBCASE("key type") { sample.config.keys_are_32_bit = true; }
  SUBCASE("hot keys") { sample.config.hot_keys = write_file(folder / "hot", Keys{2}); }
  CHECK(acquire_table(sample.config).get() != first.get());
}

TEST_CASE_FIXTURE(Machine, "a reload sees new files while the old engine keeps its own") {
  const Sample before(folder / "table", {1, 2}, 4, 100);
  const auto old_table = acquire_table(before.config);
  const auto modified = fs::last_write_time(folder / "table/emb_vector");

  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // file times move in ticks
  const Sample after(folder / "new", {1, 2}, 4, 500);
  fs::copy_file(folder / "new/emb_vector", folder / "table/emb_vector", fs::copy_options::overwrite_existing);
  fs::last_write_time(folder / "table/emb_vector", modified);

  CHECK(answers(*acquire_table(before.config), after, {1, 2}));
  CHECK(answers(*old_table, before, {1, 2}));
}

TEST_CASE_FIXTURE(Machine, "threads load, query and drop tables at once") {
  const Keys stored = random_keys(300, 6);
  Sample samples[] = {{folder / "a", stored, 4}, {folder / "b", stored, 6, 5000}};
  samples[1].config.gpu_share = 0.5;
  std::vector<std::future<bool>> results;
  for (size_t thread = 0; thread < 6; ++thread) {
    results.push_back(std::async(std::launch::async, [&, thread] {
      bool right = true;
      for (size_t round = 0; round < 20; ++round) {
        const Sample& sample = samples[(thread + round) % 2];
        const auto table = acquire_table(sample.config);
        right = right && answers(*table, sample, stored) && acquire_table(sample.config) == table;
      }
      return right;
    }));
  }
  for (auto& result : results) CHECK(result.get());
}

}  // namespace
}  // namespace hps::test
