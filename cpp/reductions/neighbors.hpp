// Exact nearest neighbours, screened in whatever arithmetic the Gram matrix has.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/gram.hpp"

namespace layersim {

// Writes each sample's k neighbours, in no fixed order, to its row of `out`. The i-th row of the Gram
// matrix is the sample with index order[i]. Ties, at 40 significant bits of the squared distance, go to the lower
// index.
//
// Returns how many samples have a tie at the k-th place, or nothing if, in less than float64, the screen lets so many
// candidates through that a finer one would be quicker.
std::optional<Index> nearest_neighbors(Gram& gram, Tour tour, const std::int32_t* order, Index k, std::int32_t* out,
                                       Team team);

// For each sample, how many neighbours two lists have in common.
void shared_neighbors(const std::int32_t* first, const std::int32_t* second, Index n, Index first_k, Index second_k,
                      Index* counts);

// The overlap's expectation under a shuffle, given each layer's count of ties. It is NaN if those are many.
double overlap_by_chance(Index first_ties, Index second_ties, Index k, Index n);

}  // namespace layersim
