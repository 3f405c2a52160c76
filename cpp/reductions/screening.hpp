// How far a squared distance from a Gram matrix can be from the exact one, and when that is too far to be of use.
#pragma once

#include <cmath>
#include <limits>

#include "reductions/neighbors.hpp"

namespace layersim {

// The most that one rounding changes, relatively.
inline constexpr double double_unit = 0x1p-53, float_unit = 0x1p-24;

// |estimate − d²| ≤ cross · ‖x‖‖y‖ + own · (‖x‖² + ‖y‖²) + floor.
struct ErrorBound {
  static constexpr double least_length = 1e-12;  // the root of the floor in `Gram::rounding`'s divisor

  double cross, own, floor;

  explicit ErrorBound(const Gram& gram) {
    const auto p = static_cast<double>(gram.source().columns());
    if (gram.recipe().arithmetic == Arithmetic::float64) {
      // A subtotal's roundings, more for adding the subtotals, and then the rounding that defines ties.
      constexpr double subtotal_roundings = 1100, features_a_rounding = 128, tie_rounding = 0x1p-37;
      constexpr double underflow = 0x1p-1000;
      cross = 0;
      own = (subtotal_roundings + p / features_a_rounding) * double_unit + tie_rounding;
      floor = underflow + TiedDistances::least_distance(gram);
      return;
    }
    // Floats round once for each step of a run and 16 times besides. Folded, they round a few more times, and terms can
    // be 3 times as large. Reflecting two runs costs one more rounding for each step, and 40 besides.
    constexpr double run = 64, plain_extra = 16, folded_roundings = 320 + 2 * run, reflection_extra = 40;
    constexpr double int16_reach = 4.05;       // twice a product of two rounded rows, with a margin
    constexpr double floor_a_feature = 1e-28;  // underflow, and the least unit
    own = ((gram.recipe().folded ? folded_roundings : 2 * std::min(p, run) + plain_extra) + reflection_extra) *
          float_unit;
    cross = 2 * own + int16_reach * gram.rounding();
    floor = floor_a_feature * p + TiedDistances::least_distance(gram);
  }
};

// With more recomputed distances than these, a finer screen would be quicker.
inline Index most_waste(const Gram& gram, Index queries) {
  constexpr Index entries_a_waste = 64, waste_a_sample = 16;
  if (gram.recipe().arithmetic == Arithmetic::float64) return std::numeric_limits<Index>::max();
  return queries * gram.size() / entries_a_waste + queries * waste_a_sample;
}

}  // namespace layersim
