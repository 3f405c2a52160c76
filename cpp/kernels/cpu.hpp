// What this CPU can do. An x86-64 is asked directly, since __builtin_cpu_supports needs a library that clang-cl does
// not link. The bits are those of the CPUID instruction in Intel's manual, volume 2A.
#pragma once

#ifdef __x86_64__

namespace layersim::cpu {

struct Registers {
  unsigned eax, ebx, ecx, edx;
};

inline Registers identify(unsigned leaf, unsigned subleaf = 0) {
  Registers out;
  asm("cpuid" : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx) : "a"(leaf), "c"(subleaf));
  return out;
}

constexpr bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

inline constexpr unsigned vendor_leaf = 0, features_leaf = 1, extended_features_leaf = 7;

// Whether the operating system saves these registers when it switches threads.
inline bool system_saves(unsigned registers) {
  constexpr unsigned osxsave = 1U << 27U;
  if (!has_all(identify(features_leaf).ecx, osxsave)) return false;
  unsigned saved = 0;
  // Volatile, so that it is not moved above the check, where it may be an illegal instruction.
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return has_all(saved, registers);
}

inline bool runs_avx2_level() {
  constexpr unsigned fma = 1U << 12U, avx = 1U << 28U;
  constexpr unsigned bmi = 1U << 3U, avx2 = 1U << 5U, bmi2 = 1U << 8U;
  constexpr unsigned xmm_and_ymm = 0x06;
  const unsigned last_leaf = identify(vendor_leaf).eax;
  return last_leaf >= extended_features_leaf && system_saves(xmm_and_ymm) &&
         has_all(identify(features_leaf).ecx, fma | avx) &&
         has_all(identify(extended_features_leaf).ebx, bmi | avx2 | bmi2);
}

inline bool runs_avxvnni_level() {
  constexpr unsigned subleaf = 1, avx_vnni = 1U << 4U;
  return runs_avx2_level() && identify(extended_features_leaf).eax >= subleaf &&
         has_all(identify(extended_features_leaf, subleaf).eax, avx_vnni);
}

inline bool runs_avx512_level() {
  constexpr unsigned foundation = 1U << 16U, dq = 1U << 17U, bw = 1U << 30U, vl = 1U << 31U;
  constexpr unsigned vnni = 1U << 11U;
  constexpr unsigned masks_and_zmm = 0xe0;
  if (!runs_avx2_level() || !system_saves(masks_and_zmm)) return false;
  const Registers extended = identify(extended_features_leaf);
  return has_all(extended.ebx, foundation | dq | bw | vl) && has_all(extended.ecx, vnni);
}

inline bool is_amd() {
  constexpr unsigned start_of_authentic_amd = 0x68747541;  // "Auth"
  // In a virtual machine each CPUID takes microseconds.
  static const bool amd = identify(vendor_leaf).ebx == start_of_authentic_amd;
  return amd;
}

}  // namespace layersim::cpu

#elif defined(__aarch64__) && defined(__linux__)

#include <sys/auxv.h>

namespace layersim::cpu {

// Dot products came with Armv8.2, so a CPU that has them runs the rest of that level.
inline bool runs_dotprod_level() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

}  // namespace layersim::cpu

#endif
