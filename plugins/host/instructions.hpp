// What differs between processors: the size of a vector, and widening stored values into one. The arithmetic
// is written once, with the compiler's vector types.
#pragma once

#include "hps/row_format.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace hps::host {

// Vectors go by reference, since how they are returned depends on the instructions that the caller may use.
struct Scalar {
  using Floats = float;
  static void from_halves(Floats& to, const uint8_t* from) { to = from_half(read_as<uint16_t>(from)); }
  static void from_bytes(Floats& to, const uint8_t* from) { to = *from; }
};

// What every processor of the architecture has: NEON on Arm, and SSE2 on x86.
struct Baseline {
  using Floats = float __attribute__((vector_size(16)));
#if defined(__aarch64__)
  static constexpr const char* kName = "NEON";
  static void from_halves(Floats& to, const uint8_t* from) {
    to = vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
  }
  static void from_bytes(Floats& to, const uint8_t* from) {
    to = vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read_as<uint32_t>(from))))));
  }
#else
  static constexpr const char* kName = "baseline";
  static void from_halves(Floats& to, const uint8_t* from) {
    for (int at = 0; at < 4; ++at) to[at] = from_half(read_as<uint16_t>(from + 2 * at));
  }
  static void from_bytes(Floats& to, const uint8_t* from) {
    for (int at = 0; at < 4; ++at) to[at] = from[at];
  }
#endif
};

#if defined(__x86_64__)
#define HPS_AVX2 __attribute__((target("avx2,f16c")))
#define HPS_AVX512 __attribute__((target("avx512f,avx2,f16c")))

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  static constexpr const char* kName = "AVX2";
  static bool available() {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
  }
  HPS_AVX2 static void from_halves(Floats& to, const uint8_t* from) {
    to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  HPS_AVX2 static void from_bytes(Floats& to, const uint8_t* from) {
    to = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read_as<int64_t>(from))));
  }
};

// The masked forms compile to the same instructions as the plain ones, about which GCC 12 warns falsely.
struct Avx512 {
  using Floats = float __attribute__((vector_size(64)));
  static constexpr const char* kName = "AVX-512";
  static constexpr __mmask16 kAll = 0xffff;
  static bool available() { return Avx2::available() && __builtin_cpu_supports("avx512f"); }
  HPS_AVX512 static void from_halves(Floats& to, const uint8_t* from) {
    to = _mm512_maskz_cvtph_ps(kAll, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
  HPS_AVX512 static void from_bytes(Floats& to, const uint8_t* from) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    to = _mm512_maskz_cvtepi32_ps(kAll, _mm512_maskz_cvtepu8_epi32(kAll, bytes));
  }
};
#endif

}  // namespace hps::host
