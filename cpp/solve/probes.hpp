// Rules out alphas from a few random mixtures of many targets.
//
// An α's leave-one-out error is a quadratic form in the targets, so each mixture estimates it without bias. Two alphas
// share their mixtures, which makes the estimate of their difference as good however close they are.
#pragma once

#include <vector>

#include "engine/source.hpp"
#include "engine/team.hpp"

namespace layersim {

inline constexpr Index probe_count = 96;

// With fewer targets or alphas, it is as quick to try them all.
constexpr bool probes_pay(Index targets, Index alphas) { return targets >= 4 * probe_count && alphas > 3; }

// The same mixtures of the columns of any source that has so many.
Matrix probes_of(const Source& targets, Team team);

// Drops those that are worse than another beyond doubt. `errors` has a row for each α, with an entry for each probe.
void drop_worse(std::vector<Index>& alphas, const Matrix& errors);

}  // namespace layersim
