// Runs the store on a GPU: checks its answers, directly and from a CUDA graph, then times it beside a copy.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "hps/cached_table.hpp"
#include "hps/pooled_lookups.hpp"
#include "hps/scanned_rows.hpp"
#include "hps/store.hpp"
#include "tests/pooling_case.hpp"

namespace hps::test {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw Error("CUDA: ", cudaGetErrorString(status));
}

// Keys and room for their vectors on the GPU, with a stream of their own.
template <typename Key>
class Batch {
 public:
  Batch(size_t count, uint32_t width)
      : count_(count),
        floats_(count * width),
        keys_(device::allocate(device::current(), count * sizeof(Key))),
        vectors_(device::allocate(device::current(), bytes())) {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
  ~Batch() { cudaStreamDestroy(stream); }

  size_t bytes() const { return floats_ * sizeof(float); }
  float* vectors() const { return static_cast<float*>(vectors_.get()); }

  void fill(const Keys& keys) const {
    const std::vector<Key> narrowed(keys.begin(), keys.end());
    check(
        cudaMemcpyAsync(keys_.get(), narrowed.data(), count_ * sizeof(Key), cudaMemcpyHostToDevice, stream));
    check(cudaMemsetAsync(vectors(), 0xff, bytes(), stream));
    check(cudaStreamSynchronize(stream));
  }

  void look_up(const Table& table) const {
    table.lookup({keys_.get(), sizeof(Key) == 4 ? KeyType::kInt32 : KeyType::kInt64, count_, vectors()},
                 stream);
  }

  Vectors result() const {
    Vectors result(floats_);
    check(cudaMemcpyAsync(result.data(), vectors(), bytes(), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    return result;
  }

  cudaStream_t stream = nullptr;

 private:
  size_t count_;
  size_t floats_;
  device::Memory keys_;
  device::Memory vectors_;
};

// Captures `work`, calls `between`, and then launches what was captured.
template <typename Work, typename Between>
void run_as_graph(cudaStream_t stream, const Work& work, const Between& between) {
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  // The global mode fails on any allocation or synchronisation.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  check(cudaStreamEndCapture(stream, &graph));
  size_t nodes = 0;
  check(cudaGraphGetNodes(graph, nullptr, &nodes));
  if (nodes != 1) throw Error("A lookup should be one launch, but its graph has ", nodes, " nodes.");
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  between();
  check(cudaGraphLaunch(replay, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
}

template <typename Key>
void check_answers(const Sample& sample, Keys keys) {
  const auto table = acquire_table(sample.config);
  const Batch<Key> batch(keys.size(), sample.config.width);
  const auto compare = [&](const char* how) {
    if (batch.result() == sample.expected(keys)) return;
    throw Error("Wrong vectors ", how, " with ", sizeof(Key), "-byte keys: ", table->describe());
  };
  batch.fill(keys);
  batch.look_up(*table);
  compare("from a launch");

  std::reverse(keys.begin(), keys.end());
  run_as_graph(batch.stream, [&] { batch.look_up(*table); }, [&] { batch.fill(keys); });
  compare("from a graph");
}

// The tier in front of Redis, with the files as its source. The second round finds rows on the GPU.
template <typename Key>
void check_cached_answers(const Sample& sample, const Keys& keys) {
  const CachedTable table(sample.config, std::make_unique<ScannedRows>(sample.config), device::current());
  const Batch<Key> batch(keys.size(), sample.config.width);
  for (int round = 0; round < 2; ++round) {
    batch.fill(keys);
    batch.look_up(table);
    if (batch.result() != sample.expected(keys)) throw Error("Wrong vectors: ", table.describe());
  }
}

template <typename Items>
device::Memory on_gpu(const Items& items) {
  const size_t bytes = items.size() * sizeof items[0];
  device::Memory memory = device::allocate(device::current(), bytes);
  device::upload(device::current(), memory.get(), items.data(), bytes);
  return memory;
}

// A PoolingCase on the GPU. `batch` lends its stream and its output.
struct PooledBatch {
  PooledBatch(const PoolingCase& pooling, std::shared_ptr<const Table> table, uint32_t width)
      : given(pooling),
        lookups(PoolingPlan::parse(given.plan(width)), {std::move(table)}),
        batch(given.samples * given.sizes.size(), width),
        keys(on_gpu(given.keys)),
        weights(on_gpu(given.weights)),
        divisors(on_gpu(given.divisors)) {}

  void run() const {
    float* const outputs[] = {batch.vectors()};
    lookups.run({{keys.get(), KeyType::kInt64, given.samples, given.columns},
                 {weights.get(), {}, given.samples, given.columns},
                 {divisors.get(), {}, given.samples, given.sizes.size()}},
                outputs, batch.stream);
  }

  const PoolingCase& given;
  const PooledLookups lookups;
  const Batch<int64_t> batch;
  const device::Memory keys, weights, divisors;
};

void check_pooling(const Sample& sample, const Keys& asked) {
  const auto table = acquire_table(sample.config);
  const auto cached = std::make_shared<CachedTable>(
      sample.config, std::make_unique<ScannedRows>(sample.config), device::current());
  for (const bool scaled : {false, true}) {
    const PoolingCase given(asked, {3, 1, 9, 4}, 101, scaled);
    const PooledBatch local(given, table, sample.config.width), fetched(given, cached, sample.config.width);
    run_as_graph(local.batch.stream, [&] { local.run(); }, [] {});
    fetched.run();
    const Vectors expected = given.expected(sample);
    if (local.batch.result() != expected || fetched.batch.result() != expected) {
      throw Error("Wrong sums ", scaled ? "with" : "without", " weights: ", table->describe());
    }
  }
}

void check_every_variant(const TemporaryFolder& folder) {
  Keys stored = random_keys(5000, 1);
  for (size_t row = 0; row < stored.size(); row += 2) stored[row] %= 4000;
  stored.insert(stored.end(), {-1, INT64_MIN});
  Keys asked = stored;
  for (int64_t key = -500; key < 501; ++key) asked.push_back(key);
  Keys narrow = asked;
  for (int64_t& key : narrow) key = static_cast<int32_t>(key);

  for (const uint32_t width : {1u, 3u, 12u, 16u, 33u, 128u, 132u}) {
    for (const RowFormat format : kRowFormats) {
      Sample sample(folder / "small", stored, width, format);
      sample.config.default_value = 0.25f;
      sample.config.hot_keys = write_file(folder / "hot", Keys(stored.end() - 700, stored.end()));
      for (const double share : {0.0, 0.3, 1.0}) {
        sample.config.gpu_share = share;
        check_answers<int64_t>(sample, asked);
        check_answers<int32_t>(sample, narrow);
        check_cached_answers<int64_t>(sample, asked);
        check_cached_answers<int32_t>(sample, narrow);
        check_pooling(sample, asked);
      }
    }
  }

  // More keys than the largest grid has groups of threads.
  Keys many(Geometry::kMaxBlocks * 8 + 1001);
  for (size_t at = 0; at < many.size(); ++at) many[at] = asked[at % asked.size()];
  check_answers<int64_t>(Sample(folder / "small", stored, 128), many);
  std::puts("Answers are exact, from launches and from CUDA graphs.");
}

template <typename Work>
double best_seconds(cudaStream_t stream, const Work& work) {
  cudaEvent_t start, stop;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  float best = 1e30f;
  for (int round = 0; round < 10; ++round) {
    check(cudaEventRecord(start, stream));
    work();
    check(cudaEventRecord(stop, stream));
    check(cudaEventSynchronize(stop));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    best = std::min(best, milliseconds);
  }
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  return best / 1e3;
}

void print_speed(const TemporaryFolder& folder, uint32_t width) {
  Keys keys = random_keys(2'000'000, 2);
  Sample sample(folder / "large", keys, width);
  std::shuffle(keys.begin(), keys.end(), std::mt19937_64(3));
  const Batch<int64_t> batch(keys.size(), width);
  batch.fill(keys);
  const double gigabytes = static_cast<double>(batch.bytes()) / 1e9;

  for (const double share : {1.0, 0.0}) {
    sample.config.gpu_share = share;
    const auto table = acquire_table(sample.config);
    const int gpu = device::current();
    const auto source =
        share == 1 ? device::allocate(gpu, batch.bytes()) : device::allocate_pinned(gpu, batch.bytes());
    const double lookup = best_seconds(batch.stream, [&] { batch.look_up(*table); });
    const double copy = best_seconds(batch.stream, [&] {
      check(cudaMemcpyAsync(batch.vectors(), source.get(), batch.bytes(), cudaMemcpyDefault, batch.stream));
    });
    std::printf("width %3u, %-11s: %8.1f million keys/s, %7.1f GB/s; a copy %7.1f GB/s; %.2fx its time\n",
                width, share == 1 ? "GPU memory" : "host memory",
                static_cast<double>(keys.size()) / lookup / 1e6, gigabytes / lookup, gigabytes / copy,
                lookup / copy);
  }
}

// At the shape of MLPerf's DLRM-DCNv2. The batch is large, so that its rows don't stay in the GPU's cache.
void print_pooling_speed(const TemporaryFolder& folder, RowFormat format) {
  constexpr uint32_t kWidth = 128;
  Keys keys(2'000'000);
  std::iota(keys.begin(), keys.end(), 0);
  std::shuffle(keys.begin(), keys.end(), std::mt19937_64(3));
  const Sample sample(folder / "large", keys, kWidth, format);
  const PoolingCase given(
      keys, {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1}, 8192, false);
  const PooledBatch pooled(given, acquire_table(sample.config), kWidth);
  const cudaStream_t stream = pooled.batch.stream;

  // A copy reads and writes each byte, so half as many make the same traffic.
  const size_t moved =
      given.keys.size() * (sample.config.row_bytes() + sizeof(int64_t)) + pooled.batch.bytes();
  const auto source = device::allocate(device::current(), moved / 2),
             target = device::allocate(device::current(), moved / 2);
  const double fused = best_seconds(stream, [&] { pooled.run(); });
  const double copy = best_seconds(stream, [&] {
    check(cudaMemcpyAsync(target.get(), source.get(), moved / 2, cudaMemcpyDeviceToDevice, stream));
  });
  const double gigabytes = static_cast<double>(moved) / 1e9;
  std::printf("pooled, %s rows     : %8.1f million keys/s, %7.1f GB/s; a copy %7.1f GB/s; %.2fx its time\n",
              name_of(format), static_cast<double>(given.keys.size()) / fused / 1e6, gigabytes / fused,
              gigabytes / copy, fused / copy);
}

}  // namespace
}  // namespace hps::test

int main() try {
  using namespace hps::test;
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, hps::device::current()));
  std::puts(gpu.name);
  const TemporaryFolder folder;
  check_every_variant(folder);
  print_speed(folder, 16);
  print_speed(folder, 128);
  for (const hps::RowFormat format : hps::kRowFormats) print_pooling_speed(folder, format);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
