#include "engine/decode.hpp"

#include <array>
#include <stdexcept>

namespace layersim {
namespace {

struct Half {
  std::uint16_t bits;

  // Moves the fields into a float's places. Subnormals come out of a subtraction, so none is ever an operand.
  explicit operator float() const {
    const std::uint32_t body = (bits & 0x7fffU) << 13U;
    const std::uint32_t subnormal = body < 0x00800000U ? ~0U : 0U;
    const std::uint32_t special = body >= 0x0f800000U ? 0x7f800000U : 0U;
    const float size = std::bit_cast<float>((body + 0x38000000U + (subnormal & 0x00800000U)) | special) -
                       std::bit_cast<float>(subnormal & 0x38800000U);
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) | ((bits & 0x8000U) << 16U));
  }
};

struct BrainFloat {
  std::uint16_t bits;
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

struct Boolean {
  std::uint8_t byte;
  explicit operator float() const { return static_cast<float>(std::min<int>(byte, 1)); }
};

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
    return static_cast<float>(stored);
  } else {
    return static_cast<T>(stored);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here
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
    // The compiler vectorises only strides that it knows, and short lines only if it knows their length too.
    const auto run = [&](auto step) {
      Index i = 0;
      for (; i + 64 <= length; i += 64) {
        for (Index k = i; k < i + 64; ++k) to[k] = decode_one<Stored, Swapped, T>(from + k * step);
      }
      for (; i + 16 <= length; i += 16) {
#pragma GCC unroll 1
        for (Index k = 0; k < 16; ++k) to[i + k] = decode_one<Stored, Swapped, T>(from + (i + k) * step);
      }
      for (; i < length; ++i) to[i] = decode_one<Stored, Swapped, T>(from + i * step);
    };
    if (along.stride == size) {
      run(std::integral_constant<Index, size>{});
    } else if (along.stride == 2 * size && !Swapped) {
      run(std::integral_constant<Index, 2 * size>{});
    } else {
      for (Index i = 0; i < length; ++i) to[i] = decode_one<Stored, Swapped, T>(from + i * along.stride);
    }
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
