// Ranks, for Spearman's correlation.
#pragma once

#include <span>

#include "engine/team.hpp"

namespace layersim {

// Distances that are to be ranked are recomputed under this share of their samples' squared lengths.
inline constexpr double reliable_for_ranks = 0x1p-8;

// Replaces each finite value by its rank less the mean rank. Neighbours in sorted order that differ only by rounding
// tie, and share their mean rank. `unit_rows` says that they are squared distances between such, in the frame with this
// exponent.
void rank_dissimilarities(std::span<double> values, bool unit_rows, int exponent, Team team);

}  // namespace layersim
