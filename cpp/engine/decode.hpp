// Turns stored values of any type into floats or doubles.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "engine/view.hpp"

namespace layersim {

// Decodes `range` along each of `count` lines into rows of `out`.
template <class T>
using Decoder = void (*)(const char* const* lines, Index count, const Axis& along, Range range, T* out, Index stride);

template <class T>
Decoder<T> decoder_for(const View& view);

// Decodes a patch into rows of `out`, and writes nothing beyond it. It follows the rows, whatever the layout.
template <class T>
void decode_rows(const View& view, Range rows, Range columns, T* out, Index stride) {
  const Decoder<T> decode = decoder_for<T>(view);
  constexpr Index together = 64;
  const char* lines[together];
  for_each_piece(rows, together, [&](Range some) {
    for (Index i = 0; i < some.size(); ++i) lines[i] = view.data + view.rows.at(some.begin + i);
    decode(lines, some.size(), view.columns, columns, out + (some.begin - rows.begin) * stride, stride);
  });
}

}  // namespace layersim
