// Whether a score, though exact, would mislead.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// It does if its chance level is above this, if outliers decide it, or if its effective rows are under this share of
// all.
inline constexpr double high_chance = 0.25, few_rows = 0.02;

void add_caveats(const Query& query, Comparison& comparison, Summary& summary, Call call);

}  // namespace layersim
