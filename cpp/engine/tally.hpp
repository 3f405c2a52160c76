// What packing learns about each lane on the way.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/memory.hpp"

namespace layersim {

// NaN or infinity in a lane shows in its squares.
struct Tally {
  std::vector<double> sums, squares, peaks;
  // Of integers: the most that the squares of its rounding errors can sum to, and its coarsest unit.
  std::vector<double> slack, units;
  double quartic = 0;  // when the lanes are features: the sum over rows of their squared lengths, squared

  explicit Tally(Index lanes = 0) : sums(padded(lanes)), squares(sums), peaks(sums), slack(sums), units(sums) {}

  void add(const Tally& other) {
    for (std::size_t j = 0; j < sums.size(); ++j) {
      sums[j] += other.sums[j];
      squares[j] += other.squares[j];
      slack[j] += other.slack[j];
      peaks[j] = std::max(peaks[j], other.peaks[j]);
      units[j] = std::max(units[j], other.units[j]);
    }
    quartic += other.quartic;
  }

  [[nodiscard]] double unit() const { return std::ranges::max(units); }
  [[nodiscard]] bool finite() const {
    return std::isfinite(std::reduce(squares.begin(), squares.end()) + std::reduce(slack.begin(), slack.end()));
  }
};

}  // namespace layersim
