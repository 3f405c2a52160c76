// The eigenvalues of a symmetric matrix, and its leading eigenvectors.
#pragma once

#include <vector>

#include "engine/memory.hpp"
#include "engine/team.hpp"

namespace layersim {

struct Tridiagonal {
  std::vector<double> diagonal;
  std::vector<double> left, squared_left;  // each row's entry left of the diagonal, which is 0 for the first
};

// About how long the singular values of such a matrix take.
inline double decomposition_cycles(Index rows, Index columns) {
  const auto size = static_cast<double>(std::min(rows, columns));
  return size * size * (0.3 * static_cast<double>(rows + columns) + 60) + 1e4;
}

class Spectrum {
 public:
  // The matrix's padding must be finite.
  Spectrum(Matrix matrix, Team team);

  // In decreasing order, each within a few roundings of the largest.
  [[nodiscard]] const std::vector<double>& values() const { return values_; }

  // These eigenvectors, in columns. Each is found on its own, so two of them are orthogonal only to the
  // rounding of the largest value over the gap between theirs. The caller must see that this is enough.
  [[nodiscard]] Matrix vectors(Range wanted, Team team) const;
  // Whether that leaves the first `count` of a positive semidefinite matrix orthogonal to within `accuracy`.
  [[nodiscard]] bool separates(Index count, double accuracy) const;

 private:
  void tridiagonalise(Team team);
  void reflect_back(Vec<double>* vectors) const;

  Matrix reflectors_;  // row m holds the u of I − τ u uᵀ, which acts on the first m entries
  std::vector<double> taus_, values_;
  Tridiagonal form_;
};

}  // namespace layersim
