// What packing learns about each lane on the way.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "engine/memory.hpp"

namespace layersim {

// NaN or infinity in a lane shows in its squares.
struct Tally {
  std::vector<double> sums, squares, peaks;
  std::vector<double> slack;  // the most that the squares of its int16 rounding errors can sum to
  double unit = 0;            // the coarsest int16 unit

  explicit Tally(Index lanes = 0)
      : sums(padded(lanes)), squares(padded(lanes)), peaks(padded(lanes)), slack(padded(lanes)) {}

  void add(const Tally& other) {
    for (std::size_t j = 0; j < sums.size(); ++j) {
      sums[j] += other.sums[j];
      squares[j] += other.squares[j];
      slack[j] += other.slack[j];
      peaks[j] = std::max(peaks[j], other.peaks[j]);
    }
    unit = std::max(unit, other.unit);
  }

  [[nodiscard]] bool finite() const { return std::isfinite(std::reduce(squares.begin(), squares.end(), unit)); }
};

}  // namespace layersim
