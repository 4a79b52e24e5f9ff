// A GPU hides memory's latency behind other threads. A core has to ask ahead instead, so it takes a few
// thousand keys at a time: first it finds all their rows, and then it adds them up in registers.
#include "host/pooling.hpp"

#include <atomic>

#include "host/bus_errors.hpp"
#include "host/instructions.hpp"
#include "hps/parallel.hpp"

#define HPS_INLINE inline __attribute__((always_inline))

namespace hps::host {
namespace {

constexpr uint64_t kChunkKeys = 2048;
constexpr uint64_t kKeysWorthAThread = 1 << 13;
constexpr uint64_t kEntriesAhead = 32;
constexpr uint64_t kLinesAhead = 64;
constexpr uint64_t kMostRowsAhead = 32;
constexpr uint64_t kLineBytes = 64;

// The keys of some samples, in the order in which they are added up.
struct Chunk {
  explicit Chunk(uint64_t room)
      : keys(room), homes(room + kEntriesAhead), weights(room, 1), rows(room + kMostRowsAhead) {}

  uint64_t begin = 0, end = 0;  // samples
  uint64_t count = 0;
  std::vector<int64_t> keys;
  std::vector<uint64_t> homes;
  std::vector<float> weights;
  std::vector<const uint8_t*> rows;  // null for padding, and for a key that the table lacks
};

// `columns` are those of a sample's bags, one bag after another.
HPS_INLINE void collect_keys(const PoolJob& job, const std::vector<uint32_t>& columns, Chunk& chunk) {
  const PoolRequest request = job.request;
  const bool keys_are_32_bit = job.table.keys_are_32_bit;
  uint64_t count = 0;
  for (uint64_t sample = chunk.begin; sample < chunk.end; ++sample) {
    for (const uint32_t column : columns) {
      const uint64_t at = sample * request.columns + column;
      if (request.weights) chunk.weights[count] = request.weights[at];
      chunk.keys[count++] = key_at(request.keys, request.key_type, at, keys_are_32_bit);
    }
  }
  chunk.count = count;
}

HPS_INLINE void find_rows(const TableView table, Chunk& chunk) {
  const IndexView& index = table.index;
  const bool hashed = index.kind == IndexKind::kHashed;
  const uint64_t count = chunk.count, entry_bytes = hashed ? sizeof(Bucket) : sizeof(Row);
  const auto* entries = static_cast<const uint8_t*>(index.entries);
  for (uint64_t at = 0; entries && at < count; ++at) {
    chunk.homes[at] = hashed ? home_bucket(chunk.keys[at], index.size)
                             : std::min(distance(index.lowest, chunk.keys[at]), index.size);
  }
  for (uint64_t at = 0; at < count; ++at) {
    if (entries) __builtin_prefetch(entries + chunk.homes[at + kEntriesAhead] * entry_bytes);
    const Row row =
        hashed ? find_from(index, chunk.homes[at], chunk.keys[at]) : find_row(index, chunk.keys[at]);
    chunk.rows[at] = chunk.weights[at] == 0 ? nullptr : row_at(table, row);
  }
}

HPS_INLINE void prefetch_row(const uint8_t* row, uint64_t bytes) {
  if (!row) return;
  for (uint64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(row + at);
  __builtin_prefetch(row + bytes - 1);
}

// One bag of one sample.
struct BagRows {
  const PoolJob& job;
  const Bag& bag;
  uint64_t sample;
  const uint8_t* const* rows;
  const float* weights;
  uint64_t rows_ahead;
};

// As decode in hps/row_format.hpp.
template <typename Set, RowFormat kFormat>
HPS_INLINE void load(typename Set::Floats& values, const uint8_t* address, const Scaling& scaling) {
  if constexpr (kFormat == RowFormat::kFloat32) {
    std::memcpy(&values, address, sizeof values);
  } else if constexpr (kFormat == RowFormat::kFloat16) {
    Set::from_halves(values, address);
  } else {
    Set::from_bytes(values, address);
    values = values * scaling.scale + scaling.offset;
  }
}

// Pools the values from `first` on, kVectors at a time for as long as that many are left, and then fewer.
template <typename Set, RowFormat kFormat, bool kWeighted, uint32_t kVectors>
HPS_INLINE void pool_values(const BagRows& bag, uint32_t first) {
  using Floats = typename Set::Floats;
  constexpr uint32_t kLanes = sizeof(Floats) / sizeof(float);
  const PoolRequest& request = bag.job.request;
  const uint32_t width = bag.job.table.width, size = size_of(bag.bag, request);

  for (; width - first >= kVectors * kLanes; first += kVectors * kLanes) {
    Floats sums[kVectors];
    HPS_UNROLL
    for (Floats& sum : sums) sum = kEmptySum - Floats{};
    for (uint32_t at = 0; at < size; ++at) {
      if (first == 0) prefetch_row(bag.rows[at + bag.rows_ahead], row_bytes(kFormat, width));
      const uint8_t* row = bag.rows[at];
      const float weight = kWeighted ? bag.weights[at] : 1;
      if (__builtin_expect(!row, 0)) {
        HPS_UNROLL
        for (Floats& sum : sums) sum += weight * bag.job.table.default_value;
        continue;
      }
      const Scaling scaling = kFormat == RowFormat::kInt8 ? scaling_of<1>(row, width) : Scaling{};
      row += uint64_t{first} * value_bytes(kFormat);
      HPS_UNROLL
      for (uint32_t vector = 0; vector < kVectors; ++vector) {
        Floats values;
        load<Set, kFormat>(values, row + vector * kLanes * value_bytes(kFormat), scaling);
        sums[vector] += kWeighted ? weight * values : values;
      }
    }
    float* target = request.output + (bag.sample * request.places + bag.bag.place) * width + first;
    const PoolRequest unaliased = request;
    HPS_UNROLL
    for (uint32_t vector = 0; vector < kVectors; ++vector) {
      Floats sum = sums[vector];
      divide(sum, unaliased, bag.sample, bag.bag);
      std::memcpy(target + vector * kLanes, &sum, sizeof sum);
    }
  }
  if (first == width) return;
  if constexpr (kVectors > 1) {
    pool_values<Set, kFormat, kWeighted, kVectors / 2>(bag, first);
  } else if constexpr (kLanes > 4) {
    pool_values<Baseline, kFormat, kWeighted, 1>(bag, first);
  } else if constexpr (kLanes > 1) {
    pool_values<Scalar, kFormat, kWeighted, 1>(bag, first);
  }
}

template <typename Set, RowFormat kFormat, bool kWeighted>
HPS_INLINE void add_rows(const PoolJob& job, const Chunk& chunk) {
  const uint64_t bytes = row_bytes(kFormat, job.table.width);
  const uint64_t ahead = std::clamp<uint64_t>(kLinesAhead * kLineBytes / bytes, 1, kMostRowsAhead);
  for (uint64_t at = 0; at < ahead; ++at) prefetch_row(chunk.rows[at], bytes);
  uint64_t done = 0;
  for (uint64_t sample = chunk.begin; sample < chunk.end; ++sample) {
    for (const Bag* bag = job.request.bags; bag < job.request.bags + job.request.bag_count; ++bag) {
      pool_values<Set, kFormat, kWeighted, 8>(
          {job, *bag, sample, chunk.rows.data() + done, chunk.weights.data() + done, ahead}, 0);
      done += size_of(*bag, job.request);
    }
  }
}

template <typename Set, RowFormat kFormat>
HPS_INLINE void add_rows(const PoolJob& job, const Chunk& chunk) {
  job.request.weights ? add_rows<Set, kFormat, true>(job, chunk) : add_rows<Set, kFormat, false>(job, chunk);
}

template <typename Set>
HPS_INLINE void pool_chunk(const PoolJob& job, const std::vector<uint32_t>& columns, Chunk& chunk) {
  collect_keys(job, columns, chunk);
  find_rows(job.table, chunk);
  if (job.table.format == RowFormat::kFloat32) add_rows<Set, RowFormat::kFloat32>(job, chunk);
  if (job.table.format == RowFormat::kFloat16) add_rows<Set, RowFormat::kFloat16>(job, chunk);
  if (job.table.format == RowFormat::kInt8) add_rows<Set, RowFormat::kInt8>(job, chunk);
}

// Everything above is inlined into each of these, and so is compiled for its instructions.
#define HPS_KERNEL(name, Set)                                                         \
  void name(const PoolJob& job, const std::vector<uint32_t>& columns, Chunk& chunk) { \
    pool_chunk<Set>(job, columns, chunk);                                             \
  }

HPS_KERNEL(pool_baseline, Baseline)
#if defined(__x86_64__)
HPS_AVX2 HPS_KERNEL(pool_avx2, Avx2) HPS_AVX512 HPS_KERNEL(pool_avx512, Avx512)
#endif

    struct Kernel {
  const char* name;
  decltype(&pool_baseline) run;
};

const std::vector<Kernel>& kernels() {
  // Never destroyed: other threads may be pooling while the process exits.
  static const auto* const usable = [] {
    auto* found = new std::vector<Kernel>;
#if defined(__x86_64__)
    if (Avx512::available()) found->push_back({Avx512::kName, pool_avx512});
    if (Avx2::available()) found->push_back({Avx2::kName, pool_avx2});
#endif
    found->push_back({Baseline::kName, pool_baseline});
    return found;
  }();
  return *usable;
}

std::vector<uint32_t> columns_of(const PoolRequest& request) {
  std::vector<uint32_t> columns;
  for (const Bag* bag = request.bags; bag < request.bags + request.bag_count; ++bag) {
    for (uint32_t at = 0; at < size_of(*bag, request); ++at) columns.push_back(bag->first + at);
  }
  return columns;
}

}  // namespace

std::vector<const char*> instruction_sets() {
  std::vector<const char*> names;
  for (const Kernel& kernel : kernels()) names.push_back(kernel.name);
  return names;
}

bool pool(const PoolJob& job, unsigned instructions, unsigned threads) {
  const Kernel kernel = kernels().at(instructions);
  const std::vector<uint32_t> columns = columns_of(job.request);
  const uint64_t step = kChunkKeys / (columns.size() + 1) + 1, samples = job.request.samples;
  std::atomic<bool> read{true};
  const auto pool_samples = [&](unsigned, uint64_t begin, uint64_t end) {
    Chunk chunk(std::min(step, end - begin) * columns.size());
    const auto pool_chunks = [&] {
      for (chunk.begin = begin; chunk.begin < end; chunk.begin = chunk.end) {
        chunk.end = std::min(end, chunk.begin + step);
        kernel.run(job, columns, chunk);
      }
    };
    const uint64_t bytes = job.table.gpu_rows * row_bytes(job.table.format, job.table.width);
    if (!survives_bus_errors(job.table.gpu_vectors, bytes, pool_chunks)) read = false;
  };
  const auto parts =
      static_cast<unsigned>(std::min<uint64_t>(threads, samples * columns.size() / kKeysWorthAThread));
  parts > 1 ? parallel_ranges(samples, parts, pool_samples) : pool_samples(0, 0, samples);
  return read;
}

}  // namespace hps::host
