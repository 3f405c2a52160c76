// Exact ranks of chosen samples among all of a sample's Euclidean neighbours, for a layer in memory.
#pragma once

#include "passes/neighbor_lists.hpp"
#include "reductions/nearer.hpp"

namespace layersim {

// From 1, for each entry of the lists, which may hold any other samples and may repeat them.
std::vector<std::int32_t> ranks_here(const Layer& layer, const NeighborLists& targets, Call call);

// `count_nearer` for the rows of a framed layer, which are the samples with these indices. With a `split`, only those
// on the other side of it count.
std::vector<std::int32_t> nearer_here(const Layer& framed, std::span<const std::int32_t> indices, Targets targets,
                                      Index split, Call call);

}  // namespace layersim
