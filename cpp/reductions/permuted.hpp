// The inner products of two sets of kernels under shuffles of one set's samples.
#pragma once

#include <cstdint>

#include "engine/team.hpp"

namespace layersim {

// Contiguous, symmetric n × n matrices.
using KernelValues = std::span<const double* const>;

// The sum of k[i, j] · l[order[i], order[j]] for each of some permutations of n samples, which follow each other. The
// result runs through the orders, within each through every k of `first`, and within that through every l of `second`.
Values permuted_products(KernelValues first, KernelValues second, std::span<const std::int32_t> orders, Index n,
                         Team team);

// About how long that takes, for each order and each of the n² entries.
double permuted_cycles(Index kernels, Index products);

}  // namespace layersim
