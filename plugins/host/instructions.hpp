// What differs between processors: the size of a vector, and a few operations on one. The other arithmetic
// is written once, with the compiler's vector types.
#pragma once

#include <vector>

#include "hps/row_format.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define HPS_INLINE inline __attribute__((always_inline))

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
  static void add_product(Floats& sum, const Floats& a, const Floats& b) { sum = vfmaq_f32(sum, a, b); }
#else
  static constexpr const char* kName = "baseline";
  static void from_halves(Floats& to, const uint8_t* from) {
    for (int at = 0; at < 4; ++at) to[at] = from_half(read_as<uint16_t>(from + 2 * at));
  }
  static void from_bytes(Floats& to, const uint8_t* from) {
    for (int at = 0; at < 4; ++at) to[at] = from[at];
  }
  static void add_product(Floats& sum, const Floats& a, const Floats& b) { sum += a * b; }
#endif
  // Adds up the lanes of each of four vectors.
  static void totals(float* to, const Floats* four) {
    for (int at = 0; at < 4; ++at) to[at] = (four[at][0] + four[at][1]) + (four[at][2] + four[at][3]);
  }
};

#if defined(__x86_64__)
#define HPS_AVX2 __attribute__((target("avx2,f16c,fma")))
#define HPS_AVX512 __attribute__((target("avx512f,avx2,f16c,fma")))

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  static constexpr const char* kName = "AVX2";
  static bool available() {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C) &&
           (c & bit_FMA);
  }
  HPS_AVX2 static void from_halves(Floats& to, const uint8_t* from) {
    to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  HPS_AVX2 static void from_bytes(Floats& to, const uint8_t* from) {
    to = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read_as<int64_t>(from))));
  }
  HPS_AVX2 static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    sum = _mm256_fmadd_ps(a, b, sum);
  }
  HPS_AVX2 static void totals(float* to, const Floats* four) {
    const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(four[0], four[1]), _mm256_hadd_ps(four[2], four[3]));
    _mm_storeu_ps(to, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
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
  HPS_AVX512 static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    sum = _mm512_fmadd_ps(a, b, sum);
  }
  HPS_AVX512 static void totals(float* to, const Floats* four) {
    const __m512 first =
        _mm512_maskz_unpacklo_ps(kAll, four[0], four[1]) + _mm512_maskz_unpackhi_ps(kAll, four[0], four[1]);
    const __m512 second =
        _mm512_maskz_unpacklo_ps(kAll, four[2], four[3]) + _mm512_maskz_unpackhi_ps(kAll, four[2], four[3]);
    // Each quarter now gets a part of all four totals.
    __m512 parts = _mm512_maskz_shuffle_ps(kAll, first, second, 0x44) +
                   _mm512_maskz_shuffle_ps(kAll, first, second, 0xee);
    parts += _mm512_maskz_shuffle_f32x4(kAll, parts, parts, 0x4e);
    parts += _mm512_maskz_shuffle_f32x4(kAll, parts, parts, 0xb1);
    _mm_storeu_ps(to, _mm512_maskz_extractf32x4_ps(0xf, parts, 0));
  }
};

template <typename Kernel, typename... Arguments>
HPS_AVX2 void run_with_avx2(const Arguments&... arguments) {
  Kernel::template run<Avx2>(arguments...);
}

template <typename Kernel, typename... Arguments>
HPS_AVX512 void run_with_avx512(const Arguments&... arguments) {
  Kernel::template run<Avx512>(arguments...);
}
#endif

// The names of those that this processor has, best first.
inline const std::vector<const char*>& instruction_sets() {
  // Never destroyed: other threads may be at work while the process exits.
  static const auto* const usable = [] {
    auto* names = new std::vector<const char*>;
#if defined(__x86_64__)
    if (Avx512::available()) names->push_back(Avx512::kName);
    if (Avx2::available()) names->push_back(Avx2::kName);
#endif
    names->push_back(Baseline::kName);
    return names;
  }();
  return *usable;
}

// Calls Kernel::run<Set> for that place in instruction_sets(). All that it calls must be HPS_INLINE, to be
// compiled for the set's instructions.
template <typename Kernel, typename... Arguments>
void run_with(unsigned instructions, const Arguments&... arguments) {
  [[maybe_unused]] const char* const chosen = instruction_sets().at(instructions);
#if defined(__x86_64__)
  if (std::strcmp(chosen, Avx512::kName) == 0) return run_with_avx512<Kernel>(arguments...);
  if (std::strcmp(chosen, Avx2::kName) == 0) return run_with_avx2<Kernel>(arguments...);
#endif
  Kernel::template run<Baseline>(arguments...);
}

}  // namespace hps::host
