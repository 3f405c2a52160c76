// How many samples are nearer to each sample than some chosen ones are: exactly, and with no sorting of distances.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/gram.hpp"

namespace layersim {

// The same number of other samples for each sample, in any order. They need not be rows of the Gram matrix.
struct Targets {
  Index count;
  std::span<const std::int32_t> indices;
  std::span<const double> squares;  // their tied distances
};

// The bytes that counting takes for each target.
inline constexpr double bytes_a_target = 24;

// For each target, how many of the tiling's samples come before it among its sample's neighbours. The i-th row of the
// Gram matrix is the sample with index order[i], and ties go to the lower index.
//
// Returns nothing if, in less than float64, so many distances are in doubt that a finer screen would be quicker.
std::optional<std::vector<std::int32_t>> count_nearer(Gram& gram, Tiling tiling, const std::int32_t* order,
                                                      Targets targets, Team team);

}  // namespace layersim
