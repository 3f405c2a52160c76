// The angle between each sample's rows in two layers.
#pragma once

#include <span>

#include "engine/source.hpp"
#include "engine/team.hpp"

namespace layersim {

// Sums over n samples, for each of some pairs of layers. They mean nothing for a pair of unequal widths, or for a layer
// that has rows of zeros.
struct AngleSums {
  Index n = 0;
  Values cosines, angles;
  std::vector<Index> zero_rows;  // how many each layer has

  void absorb(const AngleSums& other);
};

// From one pass over sources that have no frame. If `each_cosine` is set, it gets those of the first pair. A value that
// is not finite throws a BadValue that does not say where it is.
AngleSums sum_angles(std::span<const Source> sources, std::span<const Pair> pairs, Team team,
                     double* each_cosine = nullptr);

}  // namespace layersim
