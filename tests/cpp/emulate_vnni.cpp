// Lets a CPU with only AVX2 run the AVX-VNNI build, on Linux: preload this library, and each of the two instructions
// that the CPU refuses is carried out here. The encodings are those of VPDPBUSD and VPDPWSSD in Intel's manual.
#include <ucontext.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

using Register = std::array<std::uint8_t, 32>;

// The kernel saves the low half of each register as FXSAVE does, and the high half after XSAVE's header.
class SavedRegisters {
 public:
  explicit SavedRegisters(const mcontext_t& context) : area_(reinterpret_cast<std::uint8_t*>(context.fpregs)) {
    // Halves that are all zero may be left unsaved, and are restored only if the header says so.
    for (const auto [bit, start] : parts) {
      if ((area_[header] & bit) == 0) std::memset(area_ + start, 0, 16 * half);
      area_[header] |= bit;
    }
  }

  [[nodiscard]] Register get(unsigned number) const {
    Register value;
    for (const int k : {0, 1}) std::memcpy(&value[k * half], area_ + parts[k].start + number * half, half);
    return value;
  }
  void set(unsigned number, Register value) const {
    for (const int k : {0, 1}) std::memcpy(area_ + parts[k].start + number * half, &value[k * half], half);
  }

 private:
  struct Part {
    unsigned bit, start;
  };
  static constexpr unsigned half = 16, header = 512;
  static constexpr Part parts[] = {{2, 160}, {4, 576}};

  std::uint8_t* area_;
};

// Adds the products of each 32-bit lane's terms to its sum, which may wrap.
template <class A, class B>
Register dot(Register sums, Register a, Register b) {
  constexpr int terms = 4 / sizeof(A);
  auto lanes = std::bit_cast<std::array<std::uint32_t, 8>>(sums);
  const auto x = std::bit_cast<std::array<A, 8 * terms>>(a);
  const auto y = std::bit_cast<std::array<B, 8 * terms>>(b);
  for (int k = 0; k < 8 * terms; ++k) lanes[k / terms] += static_cast<std::uint32_t>(x[k] * y[k]);
  return std::bit_cast<Register>(lanes);
}

void emulate(int /*signal*/, siginfo_t* /*information*/, void* context) {
  constexpr unsigned vex = 0xc4, map_0f38 = 0x02, ymm_with_66 = 0x05, bytes = 0x50, words = 0x52, registers_only = 0xc0;
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  std::array<std::uint8_t, 5> code;
  std::memcpy(code.data(), std::bit_cast<const void*>(machine.gregs[REG_RIP]), code.size());
  const auto [prefix, map, operand, opcode, modrm] = code;
  if (prefix != vex || (map & 0x1fU) != map_0f38 || (operand & 0x87U) != ymm_with_66 ||
      (opcode != bytes && opcode != words) || modrm < registers_only)
    std::abort();

  // The prefix holds its bits of the registers' numbers inverted.
  const unsigned sums = (~map >> 4U & 8U) | (modrm >> 3U & 7U);
  const unsigned a = ~operand >> 3U & 15U;
  const unsigned b = (~map >> 2U & 8U) | (modrm & 7U);
  const SavedRegisters saved(machine);
  const auto instruction = opcode == bytes ? dot<std::uint8_t, std::int8_t> : dot<std::int16_t, std::int16_t>;
  saved.set(sums, instruction(saved.get(sums), saved.get(a), saved.get(b)));
  machine.gregs[REG_RIP] += code.size();
}

[[gnu::constructor]] void install() {
  struct sigaction action{};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, nullptr);
}

}  // namespace
