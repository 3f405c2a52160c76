// How far a squared distance from a Gram matrix can be from the exact one, and when that is too far to be of use.
#pragma once

#include <atomic>
#include <functional>

#include "kernels/simd.hpp"
#include "reductions/neighbors.hpp"

namespace layersim {

// The most that one rounding changes, relatively.
inline constexpr double double_unit = 0x1p-53, float_unit = 0x1p-24;

// What bounds the distances of a sample, or of a vector of them. For samples i and j,
//
//   |estimate − d²| ≤ marginᵢ + marginⱼ + slipᵢ reachⱼ + reachᵢ slipⱼ
//
// The margins cover the floats. The rest covers integers, which move a sample by at most its slip.
template <class T>
struct Figures {
  T square, margin, slip, reach;
};

// The estimate of a squared distance, and the most that it can be off.
template <class T>
LAYERSIM_INLINE std::pair<T, T> estimate_of(Figures<double> own, Figures<T> other, T product) {
  return {(own.square + other.square) - 2 * product,
          (own.margin + other.margin) + own.slip * other.reach + own.reach * other.slip};
}

// The figures of a tile's rows or columns, whose band is loaded.
struct Side {
  Side(const Gram& gram, Range samples);

  [[nodiscard]] Figures<double> at(Index i) const { return {squares[i], margins[i], slips[i], reaches[i]}; }
  [[nodiscard]] Figures<Vec<double>> from(Index i) const {
    return {load<double>(squares + i), load<double>(margins + i), load<double>(slips + i), load<double>(reaches + i)};
  }

  Index first, count;
  alignas(64) double squares[tile_side];
  alignas(64) double margins[tile_side];
  alignas(64) double slips[tile_side];
  alignas(64) double reaches[tile_side];
};

// Calls visit(j, estimate, error) for each vector of the squared distances from one side's i-th sample to some of the
// other's, given their products.
template <class Visit>
LAYERSIM_INLINE void for_each_estimate(const Side& own, Index i, const Side& others, Range some, const double* products,
                                       Visit visit) {
  const Figures<double> figures = own.at(i);
  for (Index j = some.begin; j < some.end; j += width<double>) {
    const auto [estimate, error] = estimate_of(figures, others.from(j), load<double>(products + j));
    visit(j, estimate, error);
  }
}

// One pass over the tiles, which ends early if so many distances are recomputed that a finer screen would be quicker.
class Screening {
 public:
  Screening(Gram& gram, Tiling tiling, Team team);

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

// What a few samples show of a screen.
struct Trial {
  double candidates;  // the mean number of others that the bounds cannot put beyond a sample's limit
  double errors;      // the root mean square of the error at each one's nearest, as a share of its bound
};

// A sample's limit is limit(sample, estimates), where infinities follow those up to a whole vector. The candidates are
// infinite if there are not over `fewest` others to try.
Trial try_screen(Gram& gram, Tiling tiling, Index fewest,
                 const std::function<double(Index, std::span<const double>)>& limit, Team team);

}  // namespace layersim
