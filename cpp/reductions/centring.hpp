// From sums over pairs of samples to the inner products of centred kernels.
#pragma once

#include "reductions/kernel_sums.hpp"

namespace layersim {

// Takes the effects of single samples, and a constant, out of a kernel: by H or, if debiased, by U-centring, which
// leaves the diagonal out of every sum.
class Centring {
 public:
  Centring(Index n, bool debiased)
      : row_divisor_(static_cast<double>(debiased ? n - 2 : n)),
        total_divisor_(static_cast<double>(debiased ? n - 1 : n)) {}

  // ⟨K, L⟩ after centring, from the inner products of the entries, of the row sums and of the totals before it.
  [[nodiscard]] double product(double entries, double row_sums, double totals) const {
    return entries - (2 * row_sums - totals / total_divisor_) / row_divisor_;
  }
  // The e for which the centred entry (i, j) is the kernel's less eᵢ + eⱼ.
  [[nodiscard]] double effect(double row_sum, double total) const {
    return (row_sum - total / (2 * total_divisor_)) / row_divisor_;
  }

 private:
  double row_divisor_, total_divisor_;
};

// Centres a contiguous symmetric matrix in place.
void centre_matrix(double* matrix, Index side, bool debiased, Team team);

// The rounding of a long sum in float64, relative to the sum of its terms' sizes.
inline constexpr double sum_rounding = 1e-14;

// The lines of one pass, centred by H or, if debiased, U-centred.
class Centred {
 public:
  Centred(KernelSums sums, std::span<const Kernel> kernels, std::span<const Pair> pairs, bool debiased);

  // The two lines must be one of the pass's pairs.
  [[nodiscard]] double uncentred(Index a, Index b) const;
  [[nodiscard]] double product(Index a, Index b) const;
  [[nodiscard]] double trace(Index line) const;
  // Of the kernel with this number, as in `KernelSums`.
  [[nodiscard]] double noise(Index kernel) const { return noise_.empty() ? 0 : noise_[kernel]; }

  // The squared norm that float64's rounding alone could give a kernel's first line.
  [[nodiscard]] double rounding(Index line) const {
    return squared_rounding * (uncentred(line, line) + lines_.at(line).size);
  }
  // Whether centring the line loses so many digits that its effects must be subtracted first.
  [[nodiscard]] bool cancels(Index line, double tolerance) const {
    return uncentred(line, line) * sum_rounding > tolerance * product(line, line);
  }
  [[nodiscard]] std::vector<double> effects(Index line) const;

 private:
  static constexpr double squared_rounding = 1e-27;  // of an entry, with a margin

  struct Line {
    double total = 0, trace = 0;
    double size = 0;  // the squares of what was subtracted before the line was summed
  };

  Matrix rows_, diagonals_;
  std::vector<double> noise_;
  std::vector<std::pair<Pair, double>> above_;  // sorted
  std::vector<Line> lines_;
  bool debiased_;
  Index n_;
  Centring centring_;
};

}  // namespace layersim
