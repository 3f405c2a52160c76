// The spectrum of a neighbour graph, as far as its heat trace needs it.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/team.hpp"

namespace layersim {

// tr Tₘ(A) / n for m = 0, ..., at least `degree`, where Tₘ is a Chebyshev polynomial and A = D^−½ W D^−½ for the graph
// W that joins two samples when either is among the other's k neighbours.
//
// Degrees up to 4, which hold nearly all the variance, are exact. The rest are estimated with random probes, unless the
// graph is small enough to probe with every unit vector.
std::vector<double> chebyshev_traces(const std::int32_t* neighbors, Index n, Index k, Index degree, std::uint64_t seed,
                                     Team team);

}  // namespace layersim
