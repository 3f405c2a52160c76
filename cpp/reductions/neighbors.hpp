// Exact nearest neighbours, screened in whatever arithmetic the Gram matrix has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "engine/ruler.hpp"

namespace layersim {

// Where a search writes k entries for each sample.
struct Found {
  std::int32_t* indices;
  double* squares = nullptr;  // if set, the neighbours come nearest first, and this gets their squared distances
};

// Finds each sample's k neighbours. The i-th row of the Gram matrix is the sample with index order[i]. Ties, at 40
// significant bits of the squared distance, go to the lower index. If the tiling has `queries`, only those samples get
// lists, in the Gram matrix's order.
//
// Returns how many samples have a tie at the k-th place, or nothing if, in less than float64, the screen lets so many
// candidates through that a finer one would be quicker.
std::optional<Index> nearest_neighbors(Gram& gram, Tiling tiling, const std::int32_t* order, Index k, Found out,
                                       Team team);

// The squared distances from one sample, as they are compared: exact, and then rounded so that ties are equal.
class TiedDistances {
 public:
  TiedDistances(const Gram& gram, Index origin);
  // `next` is as for a ruler.
  [[nodiscard]] double to(Index sample, Index next = -1) { return tied_and_plain(sample, next).first; }
  // The second has all its digits, and an error in the last few.
  [[nodiscard]] std::pair<double, double> tied_and_plain(Index sample, Index next = -1);

  // Rows of unit length that are parallel differ by rounding alone, so distances under this are zero.
  static double least_distance(const Gram& gram);

 private:
  Ruler ruler_;
  double zero_, plain_error_, slip_;
};

// About how many cycles one tied distance takes.
inline double distance_cycles(Index width) {
  constexpr double fixed_cycles = 100;
  return fixed_cycles + static_cast<double>(width);
}

// The bytes that a search takes for each sample.
Index search_bytes(Index n, Index k, Arithmetic screen = Arithmetic::int16);

// How many candidates int8 may leave to be recomputed for each sample, and still be quicker than int16.
double affordable_candidates(Index n, Index width);

// For each sample, how many of its neighbours among n two lists have in common.
void shared_neighbors(const std::int32_t* first, const std::int32_t* second, Index n, Index first_k, Index second_k,
                      std::span<Index> counts);

}  // namespace layersim
