// Rows that are far longer than the others, as each text's first token is in a language model.
#pragma once

#include <span>
#include <vector>

#include "engine/source.hpp"
#include "engine/team.hpp"

namespace layersim {

inline constexpr double outlier_ratio = 3;

// The length beyond which a row is an outlier, in a group of rows with these lengths: that many times their lower
// median.
// There is none if most rows are zero, since the others are then the whole signal, or if a length is not finite.
double outlier_limit(std::span<const double> lengths);

// The first few outliers of a layer, if outliers hold most of its sum of squares, and otherwise none.
//
// It reads a sample of the rows, which is larger the rarer outliers could be. `effective_rows`, which is
// (Σ‖x̄‖²)² / Σ‖x̄‖⁴, says how rare that is. It is NaN if unknown.
std::vector<Index> dominant_outliers(const Source& layer, double effective_rows, Team team);

}  // namespace layersim
