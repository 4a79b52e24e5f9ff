// The lookup kernel's body. Threads never talk to each other, so a loop over thread numbers on the host
// does exactly what a launch does on the GPU.
#pragma once

#include <cstdint>

#include "hps/index_view.hpp"
#include "hps/row_format.hpp"

namespace hps {

struct TableView {
  IndexView index;
  const void* gpu_vectors;   // rows below gpu_rows
  const void* host_vectors;  // the others, in pinned memory
  uint64_t gpu_rows;
  uint32_t width;
  float default_value;
  bool keys_are_32_bit;
  RowFormat format = RowFormat::kFloat32;
};

enum class KeyType : uint8_t { kInt32, kInt64 };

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

// HPS's 32-bit keys are unsigned, so a negative int32 stands for 2^32 more than its value.
HPS_HOST_DEVICE int64_t as_unsigned_32(int64_t key) {
  return key < 0 && key >= INT32_MIN ? key + (int64_t{1} << 32) : key;
}

// In the form that the index holds it.
HPS_HOST_DEVICE int64_t key_at(const void* keys, KeyType type, uint64_t at, bool keys_are_32_bit) {
  const int64_t key =
      type == KeyType::kInt32 ? static_cast<const int32_t*>(keys)[at] : static_cast<const int64_t*>(keys)[at];
  return keys_are_32_bit ? as_unsigned_32(key) : key;
}

// Null for kNoRow.
HPS_HOST_DEVICE const uint8_t* row_at(const TableView& table, Row row) {
  if (row == kNoRow) return nullptr;
  const uint64_t bytes = row_bytes(table.format, table.width);
  return row < table.gpu_rows
             ? static_cast<const uint8_t*>(table.gpu_vectors) + row * bytes
             : static_cast<const uint8_t*>(table.host_vectors) + (row - table.gpu_rows) * bytes;
}

// A null row has the table's default value throughout.
template <RowFormat kFormat, uint32_t N>
HPS_HOST_DEVICE Piece<N> piece_of(const TableView& table, const uint8_t* row, uint32_t piece) {
  if (row) return decode<kFormat, N>(row, table.width, piece);
  Piece<N> filler;
  for (float& value : filler.values) value = table.default_value;
  return filler;
}

template <RowFormat kFormat, uint32_t N>
HPS_HOST_DEVICE void lookup_thread(const TableView& table, const Request& request, const Geometry& geometry,
                                   uint64_t thread) {
  const uint32_t lanes = 1u << geometry.lane_bits;
  const uint32_t lane = static_cast<uint32_t>(thread) & (lanes - 1);
  const uint64_t groups = geometry.threads >> geometry.lane_bits;

  for (uint64_t item = thread >> geometry.lane_bits; item < request.count; item += groups) {
    const int64_t key = key_at(request.keys, request.key_type, item, table.keys_are_32_bit);
    const uint8_t* row = row_at(table, find_row(table.index, key));
    auto* target = reinterpret_cast<Piece<N>*>(request.vectors + item * table.width);
    for (uint32_t piece = lane; piece < table.width / N; piece += lanes) {
      target[piece] = piece_of<kFormat, N>(table, row, piece);
    }
  }
}

HPS_HOST_DEVICE uint32_t lane_bits_for(uint32_t pieces) {
  uint32_t lane_bits = 0;
  while (lane_bits < Geometry::kMaxLaneBits && (1u << lane_bits) < pieces) ++lane_bits;
  return lane_bits;
}

inline Geometry plan_geometry(uint64_t keys, uint32_t pieces) {
  const uint32_t lane_bits = lane_bits_for(pieces);
  const uint64_t keys_per_block = Geometry::kBlockThreads >> lane_bits;
  const uint64_t blocks = (keys + keys_per_block - 1) / keys_per_block;
  return {lane_bits,
          (blocks < Geometry::kMaxBlocks ? blocks : Geometry::kMaxBlocks) * Geometry::kBlockThreads};
}

// Whether threads can move four floats at a time.
inline bool takes_wide_pieces(uint32_t width, const float* output) {
  return width % 4 == 0 && reinterpret_cast<uintptr_t>(output) % alignof(Piece<4>) == 0;
}

// Names a kernel's template arguments.
template <RowFormat kRows, uint32_t N>
struct Variant {
  static constexpr RowFormat kFormat = kRows;
  static constexpr uint32_t kFloats = N;
};

template <uint32_t N, typename Use>
void with_variant(RowFormat format, const Use& use) {
  if (format == RowFormat::kFloat32) use(Variant<RowFormat::kFloat32, N>{});
  if (format == RowFormat::kFloat16) use(Variant<RowFormat::kFloat16, N>{});
  if (format == RowFormat::kInt8) use(Variant<RowFormat::kInt8, N>{});
}

// Calls launch(variant, geometry) with the Variant that suits the request, unless it is empty.
template <typename Launch>
void dispatch_lookup(const TableView& table, const Request& request, Launch launch) {
  if (request.count == 0) return;
  const auto launch_with = [&](auto variant) {
    launch(variant, plan_geometry(request.count, table.width / decltype(variant)::kFloats));
  };
  if (takes_wide_pieces(table.width, request.vectors)) {
    with_variant<4>(table.format, launch_with);
  } else {
    with_variant<1>(table.format, launch_with);
  }
}

}  // namespace hps
