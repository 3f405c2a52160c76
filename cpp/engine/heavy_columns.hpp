// The few columns that hold most of some rows' lengths, as a language model's massive activations do.
//
// Rounding goes with a row's length, so those columns would spoil the digits of all the others. Multiplied apart in
// float64, they cost little, and the rest can take a narrow arithmetic.
#pragma once

#include <span>

#include "engine/source.hpp"

namespace layersim {

// With fewer rows or columns, a second product would cost more than it saves.
constexpr bool may_hold_columns_apart(Index rows, Index columns) {
  constexpr Index fewest_rows = 256, fewest_columns = 128;
  return rows >= fewest_rows && columns >= fewest_columns;
}

// In order, given each column's range. The choice affects only the time.
std::vector<Index> heavy_columns(std::span<const double> ranges);

// Of a source whose frame lists some.
struct ColumnSplit {
  Source light;  // with zeros in their place
  Source heavy;
  std::shared_ptr<const std::vector<Index>> offsets;  // which `heavy` points into

  explicit ColumnSplit(const Source& source);
};

}  // namespace layersim
