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

}  // namespace layersim
