// A GPU hides memory's latency behind other threads. A core has to ask ahead instead, so it takes a few
// thousand keys at a time: first it finds all their rows, and then it adds them up in registers.
#include "host/pooling.hpp"

#include <atomic>

#include "host/bus_errors.hpp"
#include "host/instructions.hpp"
#include "hps/parallel.hpp"

namespace hps::host {
namespace {

constexpr uint64_t kChunkKeys = 8192;
constexpr uint64_t kKeysWorthAThread = 1 << 13;
constexpr uint64_t kEntriesAhead = 128;
constexpr uint64_t kLinesAhead = 256;
constexpr uint64_t kMostRowsAhead = 32;
constexpr uint64_t kLineBytes = 64;

// Neighbouring columns of keys.
struct Run {
  uint64_t first;
  uint64_t count;
};

// The keys of some samples, in the order in which they are added up.
struct Chunk {
  Chunk(uint64_t room, bool masked)
      : keys(room + kEntriesAhead),
        homes(room + kEntriesAhead),
        strays(room + 1),
        weights(room),
        real(masked ? room : 0),
        rows(room + kMostRowsAhead) {}

  uint64_t begin = 0, end = 0;  // samples
  uint64_t count = 0;
  std::vector<int64_t> keys;
  std::vector<uint64_t> homes;
  std::vector<uint64_t> strays;  // places of keys that may lie beyond their home bucket
  std::vector<float> weights;
  std::vector<uint8_t> real;
  std::vector<const uint8_t*> rows;  // null for padding, and for a key that the table lacks
};

// Copies the chunk's part of a matrix that has a value for each key. `runs` are the columns that bags cover.
template <typename From, typename To>
HPS_INLINE uint64_t collect(const From* matrix, uint64_t columns, const std::vector<Run>& runs,
                            const Chunk& chunk, To* target) {
  To* next = target;
  for (uint64_t sample = chunk.begin; sample < chunk.end; ++sample) {
    for (const Run& run : runs) next = std::copy_n(matrix + sample * columns + run.first, run.count, next);
  }
  return static_cast<uint64_t>(next - target);
}

// As row_at, for a table in one piece. It has no branch, since which keys are missing can't be predicted.
struct RowAddresses {
  const uint8_t* operator()(Row row) const {
    return reinterpret_cast<const uint8_t*>((first + row * bytes) & (uintptr_t{row == kNoRow} - 1));
  }

  uintptr_t first;
  uint64_t bytes;
};

HPS_INLINE void find_compact(const IndexView index, const RowAddresses address_of, Chunk& chunk) {
  const auto* entries = static_cast<const Row*>(index.entries);
  const int64_t* keys = chunk.keys.data();
  const uint8_t** rows = chunk.rows.data();
  for (uint64_t at = 0, count = chunk.count; at < count; ++at) {
    if (entries)
      __builtin_prefetch(entries + std::min(distance(index.lowest, keys[at + kEntriesAhead]), index.size));
    rows[at] = address_of(find_row(index, keys[at]));
  }
}

// The few keys that their home bucket doesn't settle wait until the next one has been fetched too.
HPS_INLINE void find_hashed(const IndexView index, const RowAddresses address_of, Chunk& chunk) {
  const auto* buckets = static_cast<const Bucket*>(index.entries);
  const int64_t* keys = chunk.keys.data();
  const uint8_t** rows = chunk.rows.data();
  uint64_t *homes = chunk.homes.data(), *strays = chunk.strays.data(), stray_count = 0;
  const auto ask = [&](uint64_t at) {
    __builtin_prefetch(buckets + (homes[at] = home_bucket(keys[at], index.size)));
  };
  for (uint64_t at = 0; at < kEntriesAhead; ++at) ask(at);
  for (uint64_t at = 0, count = chunk.count; at < count; ++at) {
    ask(at + kEntriesAhead);
    const Bucket& bucket = buckets[homes[at]];
    const uint32_t bits = matches(bucket, keys[at]), absent = bits == 0;
    rows[at] = address_of(bucket.rows[lowest_bit(bits | absent)] | -absent);
    strays[stray_count] = at;
    stray_count += absent & (bucket.used == Bucket::kEntries);
  }
  for (uint64_t at = 0; at < stray_count; ++at) __builtin_prefetch(buckets + homes[strays[at]] + 1);
  for (uint64_t at = 0; at < stray_count; ++at) {
    rows[strays[at]] = address_of(find_from(index, homes[strays[at]], keys[strays[at]]));
  }
}

void find_rows(const PoolJob& job, const std::vector<Run>& runs, Chunk& chunk) {
  const auto& [table, request] = job;
  const auto collect_keys = [&, columns = request.columns](const auto* keys) {
    chunk.count = collect(keys, columns, runs, chunk, chunk.keys.data());
  };
  request.key_type == KeyType::kInt32 ? collect_keys(static_cast<const int32_t*>(request.keys))
                                      : collect_keys(static_cast<const int64_t*>(request.keys));
  const RowAddresses addresses{reinterpret_cast<uintptr_t>(table.gpu_vectors),
                               row_bytes(table.format, table.width)};
  table.index.kind == IndexKind::kHashed ? find_hashed(table.index, addresses, chunk)
                                         : find_compact(table.index, addresses, chunk);
  if (!request.weights) return;
  collect(request.weights, request.columns, runs, chunk, chunk.weights.data());
  for (uint64_t at = 0; at < chunk.count; ++at)
    chunk.rows[at] = chunk.weights[at] == 0 ? nullptr : chunk.rows[at];
}

template <uint64_t kBytes>
struct WordsIn {
  typedef int64_t Type __attribute__((vector_size(kBytes)));
};

// It runs while the chunk's keys and rows are still in the cache.
struct CountKeys {
  template <typename Set>
  static HPS_INLINE void run(const PoolJob& job, const Chunk& chunk, const TableTally& counter) {
    using Words = typename WordsIn<sizeof(typename Set::Floats)>::Type;
    constexpr uint64_t kLanes = sizeof(Words) / sizeof(int64_t);
    const bool weighted = job.request.weights, masked = counter.real;
    Words absent{}, padded{};
    uint64_t at = 0, padding = 0, unknown = 0;
    for (; !weighted && !masked && at + kLanes <= chunk.count; at += kLanes) {
      Words rows, keys;
      std::memcpy(&rows, chunk.rows.data() + at, sizeof rows);
      std::memcpy(&keys, chunk.keys.data() + at, sizeof keys);
      absent -= rows == 0;
      padded -= (rows | (keys ^ counter.padding_key)) == 0;
    }
    for (uint64_t lane = 0; lane < kLanes; ++lane) {
      padding += static_cast<uint64_t>(padded[lane]);
      unknown += static_cast<uint64_t>(absent[lane] - padded[lane]);
    }
    for (; at < chunk.count; ++at) {
      const bool lacking = !chunk.rows[at];
      const bool pads = (lacking & (chunk.keys[at] == counter.padding_key)) |
                        (weighted && chunk.weights[at] == 0) | (masked && !chunk.real[at]);
      padding += pads;
      unknown += lacking & !pads;
    }
    __atomic_fetch_add(counter.totals, chunk.count - padding, __ATOMIC_RELAXED);
    __atomic_fetch_add(counter.totals + 1, unknown, __ATOMIC_RELAXED);
  }
};

// Unrolled, because with one instruction in a loop the same prefetches took 1.5 times as long on AMD EPYC.
template <uint64_t kBytes>
HPS_INLINE void prefetch(const void* first) {
  HPS_UNROLL
  for (uint64_t at = 0; at < kBytes; at += kLineBytes)
    __builtin_prefetch(static_cast<const char*>(first) + at);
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
  constexpr uint32_t kValueBytes = value_bytes(kFormat), kBytes = kVectors * kLanes * kValueBytes;
  const PoolRequest& request = bag.job.request;
  const uint32_t width = bag.job.table.width, size = size_of(bag.bag, request);

  for (; width - first >= kVectors * kLanes; first += kVectors * kLanes) {
    Floats sums[kVectors];
    HPS_UNROLL
    for (Floats& sum : sums) sum = kEmptySum - Floats{};
    for (uint32_t at = 0; at < size; ++at) {
      if (const uint8_t* later = bag.rows[at + bag.rows_ahead]) {
        later += uint64_t{first} * kValueBytes;
        prefetch<kBytes>(later);
        // A row needn't start a line, and int8's scaling follows its last values.
        prefetch<1>(later + kBytes - 1 + row_bytes(kFormat, 0));
      }
      const uint8_t* row = bag.rows[at];
      const float weight = kWeighted ? bag.weights[at] : 1;
      if (__builtin_expect(!row, 0)) {
        HPS_UNROLL
        for (Floats& sum : sums) sum += weight * bag.job.table.default_value;
        continue;
      }
      const Scaling scaling = kFormat == RowFormat::kInt8 ? scaling_of<1>(row, width) : Scaling{};
      row += uint64_t{first} * kValueBytes;
      HPS_UNROLL
      for (uint32_t vector = 0; vector < kVectors; ++vector) {
        Floats values;
        load<Set, kFormat>(values, row + vector * kLanes * kValueBytes, scaling);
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

struct AddRows {
  template <typename Set>
  static HPS_INLINE void run(const PoolJob& job, const Chunk& chunk) {
    if (job.table.format == RowFormat::kFloat32) add_rows<Set, RowFormat::kFloat32>(job, chunk);
    if (job.table.format == RowFormat::kFloat16) add_rows<Set, RowFormat::kFloat16>(job, chunk);
    if (job.table.format == RowFormat::kInt8) add_rows<Set, RowFormat::kInt8>(job, chunk);
  }
};

std::vector<Run> runs_of(const PoolRequest& request) {
  std::vector<Run> runs;
  for (const Bag* bag = request.bags; bag < request.bags + request.bag_count; ++bag) {
    if (runs.empty() || runs.back().first + runs.back().count != bag->first) runs.push_back({bag->first, 0});
    runs.back().count += size_of(*bag, request);
  }
  return runs;
}

}  // namespace

bool pool(const PoolJob& job, unsigned instructions, unsigned threads, const TableTally& counter) {
  const std::vector<Run> runs = runs_of(job.request);
  uint64_t keys_a_sample = 0;
  for (const Run& run : runs) keys_a_sample += run.count;
  const uint64_t step = kChunkKeys / (keys_a_sample + 1) + 1, samples = job.request.samples;
  std::atomic<bool> read{true};
  const auto pool_samples = [&](unsigned, uint64_t begin, uint64_t end) {
    Chunk chunk(std::min(step, end - begin) * keys_a_sample, counter.real);
    const auto pool_chunks = [&] {
      for (chunk.begin = begin; chunk.begin < end; chunk.begin = chunk.end) {
        chunk.end = std::min(end, chunk.begin + step);
        find_rows(job, runs, chunk);
        if (counter.real) collect(counter.real, job.request.columns, runs, chunk, chunk.real.data());
        if (counter.totals) run_with<CountKeys>(instructions, job, chunk, counter);
        run_with<AddRows>(instructions, job, chunk);
      }
    };
    const uint64_t bytes = job.table.gpu_rows * row_bytes(job.table.format, job.table.width);
    if (!survives_bus_errors(job.table.gpu_vectors, bytes, pool_chunks)) read = false;
  };
  const auto parts =
      static_cast<unsigned>(std::min<uint64_t>(threads, samples * keys_a_sample / kKeysWorthAThread));
  parts > 1 ? parallel_ranges(samples, parts, pool_samples) : pool_samples(0, 0, samples);
  return read;
}

}  // namespace hps::host
