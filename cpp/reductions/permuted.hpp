// The inner product of two kernels under shuffles of one's samples.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/team.hpp"

namespace layersim {

// For each of `count` permutations of n samples, the sum of k[i, j] · l[order[i], order[j]]. Both are symmetric.
std::vector<double> permuted_products(const double* k, const double* l, const std::int32_t* orders, Index count,
                                      Index n, Team team);

}  // namespace layersim
