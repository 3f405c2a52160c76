// Ranks, for Spearman's correlation.
#pragma once

#include <span>

#include "engine/team.hpp"

namespace layersim {

// Replaces each finite value by its rank less the mean rank. Neighbours in sorted order tie, and share their mean rank,
// if they are within `absolute_gap` or within `relative_gap` of the larger magnitude.
void rank_in_place(std::span<double> values, double relative_gap, double absolute_gap, Team team);

}  // namespace layersim
