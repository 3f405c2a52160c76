// What differs between instruction sets: the vector width, the register tile and a few instructions.
// The hot code is compiled once for each level, so everything above this file is written only once.
#pragma once

#ifdef LAYERSIM_EVERY_LEVEL
#error "code that is compiled once for every instruction set must not see one's vectors"
#endif

#include <cstdint>

#include "kernels/cpu.hpp"

#ifdef __SSE2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace layersim::isa {

#ifdef __SSE2__
// Left to itself, GCC adds up an unrolled loop's products first, and runs out of registers.
template <class V>
V in_order(V sums) {
  asm("" : "+x"(sums));
  return sums;
}
#endif

// A register tile holds `rows` × `strips` vectors of sums. `pair_dot` adds the products of neighbouring int16 values
// to int32 sums, and `int16_gain` is its speed over float32. `at_most` has a bit for each lane where a ≤ b.
// A level with a quick `quad_dot`, which does the same for four bytes from 0 to 127, defines LAYERSIM_QUAD_DOT. It adds
// into ByteSums, which may wrap, and `whole_sums` turns those into one int32 for each lane.
// clang-format off
#if defined(__AVX512VNNI__)

inline constexpr const char* name = "avx512";
inline constexpr int vector_bytes = 64, rows = 8, strips = 3, int16_strips = 3, int16_gain = 2;
using Words = std::int32_t __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));

inline Words pair_dot(Words sums, Words a, Words b) {
  // Written as an intrinsic, GCC 12 copies every sum to another register and back.
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

// Beside AMD's folded int16, bytes gain less than twice.
#define LAYERSIM_QUAD_DOT
inline constexpr int int8_gain = 3;
using ByteSums = std::uint32_t __attribute__((vector_size(vector_bytes)));
inline ByteSums quad_dot(ByteSums sums, Words a, Words b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
inline Words whole_sums(ByteSums sums) { return Words(sums); }

inline Doubles widen(__m256 floats) { return _mm512_maskz_cvtps_pd(0xff, floats); }
template <class V> Words zero_extended(V v) {
  if constexpr (sizeof v == 16) return Words(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(v)));
  else return Words(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(v)));
}
inline unsigned at_most(Doubles a, Doubles b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }

#elif defined(__AVX2__)

inline constexpr int vector_bytes = 32, rows = 4, strips = 3, int16_gain = 2, int8_gain = 4;
using Words = std::int32_t __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));
#define LAYERSIM_QUAD_DOT

#ifdef __AVXVNNI__
inline constexpr const char* name = "avxvnni";
inline constexpr int int16_strips = 3;
// Without the prefix, these would be assembled in AVX-512's encoding.
inline Words pair_dot(Words sums, Words a, Words b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}
using ByteSums = std::uint32_t __attribute__((vector_size(vector_bytes)));
inline ByteSums quad_dot(ByteSums sums, Words a, Words b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}
inline Words whole_sums(ByteSums sums) { return Words(sums); }
#else
inline constexpr const char* name = "avx2";
inline constexpr int int16_strips = 2;
inline Words pair_dot(Words sums, Words a, Words b) {
  return in_order(sums + Words(_mm256_madd_epi16(__m256i(a), __m256i(b))));
}
// Widening each product would take a second multiplication, so each half of a lane keeps a sum of 16 bits.
using ByteSums = std::uint16_t __attribute__((vector_size(vector_bytes)));
inline ByteSums quad_dot(ByteSums sums, Words a, Words b) {
  return in_order(sums + ByteSums(_mm256_maddubs_epi16(__m256i(a), __m256i(b))));
}
inline Words whole_sums(ByteSums sums) { return Words(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1))); }
#endif

inline Doubles widen(__m128 floats) { return _mm256_cvtps_pd(floats); }
template <class V> Words zero_extended(V v) {
  if constexpr (sizeof v == 8) return Words(_mm256_cvtepu8_epi32(_mm_loadu_si64(&v)));
  else return Words(_mm256_cvtepu16_epi32(__m128i(v)));
}
inline unsigned at_most(Doubles a, Doubles b) { return _mm256_movemask_pd(Doubles(a <= b)); }

#elif defined(__SSE2__)

inline constexpr const char* name = "portable";
inline constexpr int vector_bytes = 16, rows = 4, strips = 2, int16_strips = 2, int16_gain = 2;
using Words = std::int32_t __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));

inline Words pair_dot(Words sums, Words a, Words b) {
  return in_order(sums + Words(_mm_madd_epi16(__m128i(a), __m128i(b))));
}
inline unsigned at_most(Doubles a, Doubles b) { return _mm_movemask_pd(Doubles(a <= b)); }

#elif defined(__aarch64__)

// NEON widens four products an instruction, as many as it multiplies floats, so int16 gains nothing.
inline constexpr int vector_bytes = 16, rows = 4, strips = 6, int16_strips = 4, int16_gain = 1;
using Words = std::int32_t __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));

inline Words pair_dot(Words sums, Words a, Words b) {
  const auto x = int16x8_t(a), y = int16x8_t(b);
  return sums + Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}
inline unsigned at_most(Doubles a, Doubles b) { return (a[0] <= b[0] ? 1U : 0U) | (a[1] <= b[1] ? 2U : 0U); }

// Every Apple CPU has dot products, so they are in its one level.
#if defined(__ARM_FEATURE_DOTPROD) && defined(__linux__)
inline constexpr const char* name = "dotprod";
#else
inline constexpr const char* name = "portable";
#endif

#ifdef __ARM_FEATURE_DOTPROD
#define LAYERSIM_QUAD_DOT
inline constexpr int int8_gain = 4;
using ByteSums = std::uint32_t __attribute__((vector_size(vector_bytes)));
inline ByteSums quad_dot(ByteSums sums, Words a, Words b) {
  return ByteSums(vdotq_u32(uint32x4_t(sums), uint8x16_t(a), uint8x16_t(b)));
}
inline Words whole_sums(ByteSums sums) { return Words(sums); }
#endif

#else

inline constexpr const char* name = "portable";
inline constexpr int vector_bytes = 16, rows = 4, strips = 2, int16_strips = 2, int16_gain = 1;
using Words = std::int32_t __attribute__((vector_size(vector_bytes)));
using Doubles = double __attribute__((vector_size(vector_bytes)));

inline Words pair_dot(Words sums, Words a, Words b) {
  return sums + (a >> 16) * (b >> 16) + ((a << 16) >> 16) * ((b << 16) >> 16);
}
inline unsigned at_most(Doubles a, Doubles b) { return (a[0] <= b[0] ? 1U : 0U) | (a[1] <= b[1] ? 2U : 0U); }

#endif

#ifndef LAYERSIM_QUAD_DOT
// No plan takes this, since it gains nothing.
inline constexpr int int8_gain = 1;
using ByteSums = std::uint32_t __attribute__((vector_size(vector_bytes)));
inline ByteSums quad_dot(ByteSums sums, Words a, Words b) {
  for (int bit = 0; bit < 32; bit += 8) sums += ByteSums(((a >> bit) & 0xff) * ((b >> bit) & 0xff));
  return sums;
}
inline Words whole_sums(ByteSums sums) { return Words(sums); }
#endif
// clang-format on

// Whether folded products are quicker. AMD's cores can add vectors while both their multipliers are busy, where Intel's
// share their ports. Before VNNI, an int16 product needs those adders for its own sums.
inline bool folding_pays([[maybe_unused]] bool in_int16) {
#if defined(__AVX512VNNI__)
  return cpu::is_amd();
#elif defined(__AVX2__)
  return !in_int16 && cpu::is_amd();
#else
  return false;
#endif
}

}  // namespace layersim::isa
