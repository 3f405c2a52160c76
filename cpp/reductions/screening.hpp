// How far a squared distance from a Gram matrix can be from the exact one, and when that is too far to be of use.
#pragma once

#include <atomic>
#include <functional>

#include "kernels/simd.hpp"
#include "reductions/neighbors.hpp"

namespace layersim {

// The most that one rounding changes, relatively.
inline constexpr double double_unit = 0x1p-53, float_unit = 0x1p-24;

// The figures of a tile's rows or columns, whose band is loaded. For samples i and j,
//
//   |estimate − d²| ≤ marginᵢ + marginⱼ + slipᵢ reachⱼ + reachᵢ slipⱼ
//
// The margins cover the floats. The rest covers integers, which move a sample by at most its slip.
struct Side {
  Side(const Gram& gram, Range samples);

  Index first, count;
  const double* squares;
  const double* slips;
  alignas(64) double margins[tile_side];
  alignas(64) double reaches[tile_side];
};

// Calls visit(j, estimate, error) for each vector of the squared distances from one side's i-th sample to some of the
// other's, given their products.
template <class Visit>
LAYERSIM_INLINE void for_each_estimate(const Side& own, Index i, const Side& others, Range some, const double* products,
                                       Visit visit) {
  // Copies stay in registers.
  const double square = own.squares[i];
  const double margin = own.margins[i];
  const double slip = own.slips[i];
  const double reach = own.reaches[i];
  const double* const squares = others.squares;
  const double* const slips = others.slips;
  for (Index j = some.begin; j < some.end; j += width<double>) {
    visit(j, (square + load<double>(squares + j)) - 2 * load<double>(products + j),
          (margin + load<double>(others.margins + j)) + slip * load<double>(others.reaches + j) +
              reach * load<double>(slips + j));
  }
}

// One pass over the tiles, which ends early if so many distances are recomputed that a finer screen would be quicker.
class Screening {
 public:
  Screening(Gram& gram, Tiling tiling, Team team);

  // Those that take tiles.
  [[nodiscard]] Team workers() const { return workers_; }
  void waste(Index distances) { wasted_ += distances; }
  // Calls take(rows, columns, tile) for each, and tells whether it came to the end.
  bool run(const std::function<void(Range, Range, Gram::Tile)>& take);

 private:
  Gram& gram_;
  Tiling tiling_;
  Team team_, workers_;
  Index most_waste_;
  std::atomic<Index> wasted_ = 0;
};

// For a few samples, the mean number of others that the bounds cannot put beyond limit(sample, upper bounds).
// Infinities follow those up to a whole vector. It is infinite if there are not over `fewest` others to try.
double usual_candidates(Gram& gram, Tiling tiling, Index fewest,
                        const std::function<double(Index, std::span<const double>)>& limit, Team team);

}  // namespace layersim
