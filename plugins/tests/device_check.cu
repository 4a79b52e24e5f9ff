// Runs the store on a GPU: checks its answers, directly and from a CUDA graph, then times it beside a copy.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "hps/cached_table.hpp"
#include "hps/scanned_rows.hpp"
#include "hps/store.hpp"
#include "tests/fixtures.hpp"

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

  // The global mode fails on any allocation or synchronisation.
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  check(cudaStreamBeginCapture(batch.stream, cudaStreamCaptureModeGlobal));
  batch.look_up(*table);
  check(cudaStreamEndCapture(batch.stream, &graph));
  size_t nodes = 0;
  check(cudaGraphGetNodes(graph, nullptr, &nodes));
  if (nodes != 1) throw Error("A lookup should be one launch, but its graph has ", nodes, " nodes.");
  check(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  std::reverse(keys.begin(), keys.end());
  batch.fill(keys);
  check(cudaGraphLaunch(replay, batch.stream));
  compare("from a graph");
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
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

void check_every_variant(const TemporaryFolder& folder) {
  Keys stored = random_keys(5000, 1);
  for (size_t row = 0; row < stored.size(); row += 2) stored[row] %= 4000;
  stored.insert(stored.end(), {-1, INT64_MIN});
  Keys asked = stored;
  for (int64_t key = -500; key < 501; ++key) asked.push_back(key);
  Keys narrow = asked;
  for (int64_t& key : narrow) key = static_cast<int32_t>(key);

  for (const uint32_t width : {1u, 3u, 12u, 16u, 33u, 128u, 132u}) {
    Sample sample(folder / "small", stored, width);
    sample.config.default_value = 0.25f;
    sample.config.hot_keys = write_file(folder / "hot", Keys(stored.end() - 700, stored.end()));
    for (const double share : {0.0, 0.3, 1.0}) {
      sample.config.gpu_share = share;
      check_answers<int64_t>(sample, asked);
      check_answers<int32_t>(sample, narrow);
      check_cached_answers<int64_t>(sample, asked);
      check_cached_answers<int32_t>(sample, narrow);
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
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
