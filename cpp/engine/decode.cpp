#include "engine/decode.hpp"

#include <array>
#include <stdexcept>

#include "kernels/simd.hpp"

namespace layersim {
namespace {

// In bytes. A stream's batch, or a patch, is over before the hardware has learnt to fetch ahead.
constexpr Index prefetch_distance = 2048;

// Asks for the bytes that far beyond these, which need not exist.
template <bool ToWrite>
LAYERSIM_INLINE void prefetch(const void* from, Index bytes) {
  const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(from) + prefetch_distance;
  for (Index k = 0; k < bytes; k += cache_line) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the array
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + k), ToWrite ? 1 : 0);
  }
}

struct Half {
  std::uint16_t bits;
};
struct BrainFloat {
  std::uint16_t bits;
};
struct Boolean {
  std::uint8_t bits;
};

// The values of a type of one or two bytes, each in the low bits of a lane.
template <class Stored, class Lanes>
LAYERSIM_INLINE auto from_bits(Lanes lanes) {
  using Floats = Vec<float, lanes_of<Lanes>>;
  using Signed = Vec<std::int32_t, lanes_of<Lanes>>;
  constexpr unsigned spare = 32 - 8 * sizeof(Stored);
  const Lanes top = lanes << spare;
  if constexpr (std::is_same_v<Stored, Half>) {
    // Moves the fields into a float's places. Subnormals come out of a subtraction, so none is ever an operand.
    const Lanes body = (top & 0x7fff0000U) >> 3U;
    const auto subnormal = Lanes(Signed(body) < 0x00800000);
    const auto special = Lanes(Signed(body) >= 0x0f800000) & 0x7f800000U;
    const Floats size =
        Floats((body + 0x38000000U + (subnormal & 0x00800000U)) | special) - Floats(subnormal & 0x38800000U);
    return Floats(Lanes(size) | (top & 0x80000000U));
  } else if constexpr (std::is_same_v<Stored, BrainFloat>) {
    return Floats(top);
  } else if constexpr (std::is_same_v<Stored, Boolean>) {
    return convert<float>(-(top != 0));
  } else {
    return convert<float>(std::is_signed_v<Stored> ? Signed(top) >> spare : Signed(top >> spare));
  }
}

template <class Stored, bool Swapped, class T>
LAYERSIM_INLINE T decode_one(const char* at) {
  Stored stored;
  if constexpr (Swapped) {
    std::array<char, sizeof(Stored)> bytes{};
    std::reverse_copy(at, at + sizeof(Stored), bytes.begin());
    stored = std::bit_cast<Stored>(bytes);
  } else {
    std::memcpy(&stored, at, sizeof stored);
  }
  if constexpr (std::is_class_v<Stored>) {
    return from_bits<Stored>(Vec<std::uint32_t, 4>{stored.bits})[0];
  } else {
    return static_cast<T>(stored);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
  }
}

// Decodes 16 values that lie `step` apart. The compiler vectorises only steps and lengths that it knows.
template <class Stored, bool Swapped, class T, class Step>
LAYERSIM_INLINE void decode_group(const char* from, Step step, T* __restrict to) {
  if constexpr (std::endian::native == std::endian::little && !Swapped && sizeof(Stored) <= 2) {
    // Left to itself, the compiler would widen these a quarter of a vector at a time.
    constexpr int n = width<float>;
    constexpr int ratio = Step::value / sizeof(Stored);
    using Bits = std::conditional_t<sizeof(Stored) * ratio == 1, std::uint8_t,
                                    std::conditional_t<sizeof(Stored) * ratio == 2, std::uint16_t, std::uint32_t>>;
    for (int k = 0; k < 16; k += n) {
      const Vec<float> values = from_bits<Stored>(zero_extended(load<Bits, n>(from + k * step)));
      if constexpr (std::is_same_v<T, float>) {
        store(to + k, values);
      } else {
        deposit(to + k, values, false);
      }
    }
  } else {
#pragma GCC unroll 1
    for (Index k = 0; k < 16; ++k) to[k] = decode_one<Stored, Swapped, T>(from + k * step);
  }
}

template <class Stored, bool Swapped, class T>
void decode(const char* const* lines, Index count, const Axis& along, Range range, T* out, Index stride) {
  constexpr Index size = sizeof(Stored);
  const Index length = range.size();
  for (Index l = 0; l < count; ++l) {
    T* __restrict to = out + l * stride;
    if (along.offsets != nullptr) {
      for (Index i = 0; i < length; ++i) to[i] = decode_one<Stored, Swapped, T>(lines[l] + along.at(range.begin + i));
      continue;
    }
    const char* from = lines[l] + range.begin * along.stride;
    Index i = 0;
    // A group reads the gap after its last value too, so it must not be the last of all.
    const auto groups = [&](auto step) {
      for (; i + 16 + (step > size ? 1 : 0) <= length; i += 16) {
        decode_group<Stored, Swapped>(from + i * step, step, to + i);
        prefetch<false>(from + i * step, 16 * step);
        prefetch<true>(to + i, 16 * Index{sizeof(T)});
      }
    };
    if (along.stride == size) {
      groups(std::integral_constant<Index, size>{});
    } else if (along.stride == 2 * size && !Swapped) {
      groups(std::integral_constant<Index, 2 * size>{});
    }
    for (; i < length; ++i) to[i] = decode_one<Stored, Swapped, T>(from + i * along.stride);
  }
}

template <class Stored, class T>
Decoder<T> in_byte_order(bool swapped) {
  if constexpr (sizeof(Stored) > sizeof(T)) {
    throw std::logic_error("a wide type must be decoded as double");
  } else {
    return swapped ? decode<Stored, (sizeof(Stored) > 1), T> : decode<Stored, false, T>;
  }
}

}  // namespace

template <class T>
Decoder<T> decoder_for(const View& view) {
  // clang-format off
  switch (view.dtype) {
    case DType::float64:  return in_byte_order<double, T>(view.swapped);
    case DType::float32:  return in_byte_order<float, T>(view.swapped);
    case DType::float16:  return in_byte_order<Half, T>(view.swapped);
    case DType::bfloat16: return in_byte_order<BrainFloat, T>(view.swapped);
    case DType::int64:    return in_byte_order<std::int64_t, T>(view.swapped);
    case DType::int32:    return in_byte_order<std::int32_t, T>(view.swapped);
    case DType::int16:    return in_byte_order<std::int16_t, T>(view.swapped);
    case DType::int8:     return in_byte_order<std::int8_t, T>(view.swapped);
    case DType::uint64:   return in_byte_order<std::uint64_t, T>(view.swapped);
    case DType::uint32:   return in_byte_order<std::uint32_t, T>(view.swapped);
    case DType::uint16:   return in_byte_order<std::uint16_t, T>(view.swapped);
    case DType::uint8:    return in_byte_order<std::uint8_t, T>(view.swapped);
    case DType::boolean:  return in_byte_order<Boolean, T>(view.swapped);
  }
  // clang-format on
  throw std::logic_error("unknown dtype");
}

template Decoder<float> decoder_for(const View&);
template Decoder<double> decoder_for(const View&);

}  // namespace layersim
