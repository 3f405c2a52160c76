// From sums over pairs of samples to the inner products of centred kernels.
#pragma once

#include <map>

#include "reductions/kernel_sums.hpp"

namespace layersim {

// The lines of one pass, centred by H or, if debiased, U-centred.
class Centred {
 public:
  Centred(KernelSums sums, std::span<const Kernel> kernels, std::span<const Pair> pairs, bool debiased);

  // The two lines must be one of the pass's pairs.
  [[nodiscard]] double uncentred(Index a, Index b) const;
  [[nodiscard]] double product(Index a, Index b) const;
  [[nodiscard]] double trace(Index line) const;

  // The squared norm that float64's rounding alone could give a kernel's first line.
  [[nodiscard]] double rounding(Index line) const { return 1e-27 * (uncentred(line, line) + lines_.at(line).size); }
  // Whether centring the line loses so many digits that its effects must be subtracted first.
  [[nodiscard]] bool cancels(Index line, double tolerance) const {
    return uncentred(line, line) * 1e-14 > tolerance * product(line, line);
  }
  // The e for which the centred entry (i, j) is the line's less eᵢ + eⱼ.
  [[nodiscard]] std::vector<double> effects(Index line) const;

 private:
  struct Line {
    double total = 0, trace = 0;
    double size = 0;  // the squares of what was subtracted before the line was summed
  };

  Matrix rows_, diagonals_;
  std::map<Pair, double> above_;
  std::vector<Line> lines_;
  bool debiased_;
  Index n_;
  double row_divisor_, total_divisor_;
};

}  // namespace layersim
