// Finding a key's row, on the GPU and on the host.
#pragma once

#include <cstdint>

#include "hps/qualifiers.hpp"

namespace hps {

using Row = uint32_t;
constexpr Row kNoRow = ~Row{0};

// One cache line of a hash table. Keys that find theirs full go on to the next.
struct alignas(64) Bucket {
  static constexpr uint32_t kEntries = 5;

  int64_t keys[kEntries];
  Row rows[kEntries];
  uint32_t used;
};

enum class IndexKind : uint8_t {
  kConsecutive,  // no entries: a key's row is its distance from the lowest key
  kDirect,       // a Row for each number from the lowest key to the highest
  kHashed,       // Buckets, of which at least one has room
};

struct IndexView {
  IndexKind kind;
  const void* entries;
  uint64_t size;  // in numbers from `lowest` on, or in Buckets
  int64_t lowest;
};

// Unsigned, so a key below `lowest` wraps round to beyond the highest.
HPS_HOST_DEVICE uint64_t distance(int64_t lowest, int64_t key) {
  return static_cast<uint64_t>(key) - static_cast<uint64_t>(lowest);
}

HPS_HOST_DEVICE uint64_t home_bucket(int64_t key, uint64_t buckets) {
  // SplitMix64's finalizer: real keys are consecutive or strided, and would otherwise cluster.
  auto hash = static_cast<uint64_t>(key);
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return static_cast<uint64_t>((static_cast<__uint128_t>(hash) * buckets) >> 64);
}

// A bit for each entry that holds the key. It has no branch, since none could be predicted.
HPS_HOST_DEVICE uint32_t matches(const Bucket& bucket, int64_t key) {
  uint32_t bits = 0;
  HPS_UNROLL
  for (uint32_t at = 0; at < Bucket::kEntries; ++at) bits |= uint32_t{bucket.keys[at] == key} << at;
  return bits & ((1u << bucket.used) - 1);
}

HPS_HOST_DEVICE uint32_t lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return static_cast<uint32_t>(__ffs(static_cast<int>(bits)) - 1);
#else
  return static_cast<uint32_t>(__builtin_ctz(bits));
#endif
}

HPS_HOST_DEVICE Row find_from(const IndexView& index, uint64_t home, int64_t key) {
  for (uint64_t at = home;; at = at + 1 == index.size ? 0 : at + 1) {
    const Bucket& bucket = static_cast<const Bucket*>(index.entries)[at];
    if (const uint32_t bits = matches(bucket, key)) return bucket.rows[lowest_bit(bits)];
    if (bucket.used < Bucket::kEntries) return kNoRow;
  }
}

HPS_HOST_DEVICE Row find_row(const IndexView& index, int64_t key) {
  if (index.kind == IndexKind::kHashed) return find_from(index, home_bucket(key, index.size), key);
  const uint64_t place = distance(index.lowest, key);
  if (place >= index.size) return kNoRow;
  return index.kind == IndexKind::kDirect ? static_cast<const Row*>(index.entries)[place]
                                          : static_cast<Row>(place);
}

}  // namespace hps
