// Products between layers in int16, with what a guard must know of their rounding.
#pragma once

#include "passes/moments.hpp"

namespace layersim {

struct RoughMoments {
  Moments moments;
  // For each layer, in the units of the moments: the most variance that rounding gives a value of each column. The
  // errors are independent and have a mean of zero. A heavy column's products are exact, and it has 0.
  std::vector<Values> variances;

  void rescale(std::span<const ColumnStats> units);
};

// Of layers in memory. With `heavy_apart`, their heavy columns take a second pass, in float64.
RoughMoments rough_moments(Layers layers, const Blocks& blocks, bool heavy_apart, Team team);

}  // namespace layersim
