// How a row is stored, in a file, in Redis and in memory alike, and the floats that it stands for.
#pragma once

#include <cstdint>
#include <cstring>

#include "hps/qualifiers.hpp"

namespace hps {

// A row of kInt8 is a byte for each value, then a Scaling.
enum class RowFormat : uint8_t { kFloat32, kFloat16, kInt8 };

constexpr RowFormat kRowFormats[] = {RowFormat::kFloat32, RowFormat::kFloat16, RowFormat::kInt8};

struct Scaling {
  float scale;
  float offset;
};

// As ps.json spells it.
inline const char* name_of(RowFormat format) {
  return format == RowFormat::kFloat32 ? "fp32" : format == RowFormat::kFloat16 ? "fp16" : "int8";
}

HPS_HOST_DEVICE constexpr uint32_t value_bytes(RowFormat format) {
  return format == RowFormat::kFloat32 ? 4 : format == RowFormat::kFloat16 ? 2 : 1;
}

HPS_HOST_DEVICE uint64_t row_bytes(RowFormat format, uint32_t width) {
  return uint64_t{width} * value_bytes(format) + (format == RowFormat::kInt8 ? sizeof(Scaling) : 0);
}

// Rounded by itself. Fused with a following sum, it would differ from NumPy's in the last bit. Host code is
// compiled with -ffp-contract=off for the same reason.
HPS_HOST_DEVICE float product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

HPS_HOST_DEVICE float from_half(uint16_t half) {
  float value;
#ifdef __CUDA_ARCH__
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
#else
  const uint32_t exponent = half >> 10 & 31, fraction = half & 1023u;
  const uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  std::memcpy(&value, &bits, sizeof value);
  if (exponent == 0) value = static_cast<float>(fraction) * 0x1p-24f;
  return half >> 15 ? -value : value;
#endif
}

// What a thread moves in one access.
template <uint32_t N, typename Value = float>
struct alignas(N * sizeof(Value)) Piece {
  static constexpr uint32_t kFloats = N;
  Value values[N];
};

// A GPU reads it in one access, so there `address` must be aligned for it.
template <typename T>
HPS_HOST_DEVICE T read_as(const uint8_t* address) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(address);
#else
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
#endif
}

// N divides the width, so with N = 4 the Scaling is aligned.
template <uint32_t N>
HPS_HOST_DEVICE Scaling scaling_of(const uint8_t* row, uint32_t width) {
  if constexpr (N % 4 == 0) {
    return read_as<Scaling>(row + width);
  } else {
    Scaling scaling;
    memcpy(&scaling, row + width, sizeof scaling);
    return scaling;
  }
}

// The row's values from piece * N on.
template <RowFormat kFormat, uint32_t N>
HPS_HOST_DEVICE Piece<N> decode(const uint8_t* row, uint32_t width, uint32_t piece) {
  const uint8_t* first = row + uint64_t{piece} * N * value_bytes(kFormat);
  Piece<N> decoded;
  if constexpr (kFormat == RowFormat::kFloat32) {
    decoded = read_as<Piece<N>>(first);
  } else if constexpr (kFormat == RowFormat::kFloat16) {
    const auto halves = read_as<Piece<N, uint16_t>>(first);
    for (uint32_t at = 0; at < N; ++at) decoded.values[at] = from_half(halves.values[at]);
  } else {
    const auto steps = read_as<Piece<N, uint8_t>>(first);
    const Scaling scaling = scaling_of<N>(row, width);
    for (uint32_t at = 0; at < N; ++at) {
      decoded.values[at] = product(scaling.scale, static_cast<float>(steps.values[at])) + scaling.offset;
    }
  }
  return decoded;
}

}  // namespace hps
