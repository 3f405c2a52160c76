// The direct route's scores. Each may throw Declined or BadValue.
#pragma once

#include "direct/study.hpp"

namespace layersim::direct {

// Whether the work is so small that the general routes could not win back their planning.
bool is_small(const Question& question, const Study& study);
Answer scores(const Question& question, const Study& study, Team team);

}  // namespace layersim::direct
