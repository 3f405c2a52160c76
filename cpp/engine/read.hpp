// Reads a source into vectors.
#pragma once

#include "engine/source.hpp"
#include "kernels/simd.hpp"

namespace layersim {

// Where `read` writes: the vector of the s-th group of lanes at depth k starts at data + s · strip + k · step.
template <class T>
struct Target {
  T* data;
  Index strip, step;

  static Target row_major(T* data, Index stride) { return {data, width<T>, stride}; }
};

// Converts and frames a patch of the source. Lanes are filled up to a whole vector with zeros.
template <class T>
void read(const Source& source, Lanes axis, Range lanes, Range depth, Target<T> target);

inline void read_row(const Source& source, Index row, Range columns, double* out) {
  read(source, Lanes::features, columns, {row, row + 1}, Target<double>::row_major(out, 0));
}

}  // namespace layersim
