// The lookup kernel's body. Threads never talk to each other, so a loop over thread numbers on the host
// does exactly what a launch does on the GPU.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define HPS_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HPS_HOST_DEVICE inline
#endif

namespace hps {

constexpr uint64_t kNoRow = ~uint64_t{0};

// The row marks an empty slot, which leaves every key free to be stored.
struct alignas(16) Slot {
  int64_t key;
  uint64_t row;
};

// An open-addressing hash table with linear probing. At least one slot is empty.
struct IndexView {
  const Slot* slots;
  uint64_t capacity;
};

struct TableView {
  IndexView index;
  const float* gpu_vectors;   // rows below gpu_rows
  const float* host_vectors;  // the others, in pinned memory
  uint64_t gpu_rows;
  uint32_t width;
  float default_value;
  bool keys_are_32_bit;
};

enum class KeyType { kInt32, kInt64 };

// Both pointers are in GPU memory.
struct Request {
  const void* keys;
  KeyType key_type;
  uint64_t count;
  float* vectors;
};

// 2^lane_bits neighbouring threads share a key, and copy neighbouring pieces of its vector.
struct Geometry {
  static constexpr uint32_t kBlockThreads = 256;
  static constexpr uint32_t kMaxBlocks = 1 << 16;
  static constexpr uint32_t kMaxLaneBits = 5;

  uint32_t lane_bits;
  uint64_t threads;
};

// What a thread moves in one access.
template <uint32_t N>
struct alignas(N * sizeof(float)) Piece {
  static constexpr uint32_t kFloats = N;
  float values[N];
};

// HPS's 32-bit keys are unsigned, so a negative int32 stands for 2^32 more than its value.
HPS_HOST_DEVICE int64_t as_unsigned_32(int64_t key) {
  return key < 0 && key >= INT32_MIN ? key + (int64_t{1} << 32) : key;
}

HPS_HOST_DEVICE uint64_t home_slot(int64_t key, uint64_t capacity) {
  // SplitMix64's finalizer: real keys are consecutive or strided, and would otherwise cluster.
  auto hash = static_cast<uint64_t>(key);
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return static_cast<uint64_t>((static_cast<__uint128_t>(hash) * capacity) >> 64);
}

HPS_HOST_DEVICE uint64_t find_row(const IndexView& index, int64_t key) {
  for (uint64_t at = home_slot(key, index.capacity);; at = at + 1 == index.capacity ? 0 : at + 1) {
    const Slot slot = index.slots[at];
    if (slot.key == key || slot.row == kNoRow) return slot.row;
  }
}

HPS_HOST_DEVICE const float* vector_at(const TableView& table, uint64_t row) {
  return row < table.gpu_rows ? table.gpu_vectors + row * table.width
                              : table.host_vectors + (row - table.gpu_rows) * table.width;
}

template <typename Key, typename Part>
HPS_HOST_DEVICE void lookup_thread(const TableView& table, const Request& request, const Geometry& geometry,
                                   uint64_t thread) {
  const uint32_t pieces = table.width / Part::kFloats;
  const uint32_t lanes = 1u << geometry.lane_bits;
  const uint32_t lane = static_cast<uint32_t>(thread) & (lanes - 1);
  const uint64_t groups = geometry.threads >> geometry.lane_bits;

  for (uint64_t item = thread >> geometry.lane_bits; item < request.count; item += groups) {
    const int64_t key = static_cast<const Key*>(request.keys)[item];
    const uint64_t row = find_row(table.index, table.keys_are_32_bit ? as_unsigned_32(key) : key);
    Part* target = reinterpret_cast<Part*>(request.vectors + item * table.width);
    if (row == kNoRow) {
      Part filler;
      for (float& value : filler.values) value = table.default_value;
      for (uint32_t piece = lane; piece < pieces; piece += lanes) target[piece] = filler;
    } else {
      const Part* source = reinterpret_cast<const Part*>(vector_at(table, row));
      for (uint32_t piece = lane; piece < pieces; piece += lanes) target[piece] = source[piece];
    }
  }
}

inline Geometry plan_geometry(uint64_t keys, uint32_t pieces) {
  uint32_t lane_bits = 0;
  while (lane_bits < Geometry::kMaxLaneBits && (1u << lane_bits) < pieces) ++lane_bits;
  const uint64_t keys_per_block = Geometry::kBlockThreads >> lane_bits;
  const uint64_t blocks = (keys + keys_per_block - 1) / keys_per_block;
  return {lane_bits,
          (blocks < Geometry::kMaxBlocks ? blocks : Geometry::kMaxBlocks) * Geometry::kBlockThreads};
}

// Calls launch(Key{}, Part{}, geometry) with the kernel variant that suits the request, unless it is empty.
template <typename Launch>
void dispatch_lookup(const TableView& table, const Request& request, Launch launch) {
  if (request.count == 0) return;
  const auto launch_with = [&](auto part) {
    const Geometry geometry = plan_geometry(request.count, table.width / decltype(part)::kFloats);
    if (request.key_type == KeyType::kInt32) {
      launch(int32_t{}, part, geometry);
    } else {
      launch(int64_t{}, part, geometry);
    }
  };
  const bool aligned = reinterpret_cast<uintptr_t>(request.vectors) % alignof(Piece<4>) == 0;
  if (aligned && table.width % 4 == 0) {
    launch_with(Piece<4>{});
  } else {
    launch_with(Piece<1>{});
  }
}

}  // namespace hps
