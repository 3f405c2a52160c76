// The eigenvalues of a symmetric matrix, and its leading eigenvectors.
#pragma once

#include <algorithm>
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

  // The first `count` eigenvectors, in columns, orthogonal to within `accuracy`.
  [[nodiscard]] Matrix leading_vectors(Index count, double accuracy, Team team) const;
  // All of them, orthogonal to within rounding however their values cluster.
  [[nodiscard]] Matrix all_vectors(Team team) const;
  // These ones, each found on its own. That is quickest, but two of them are orthogonal only to the rounding of the
  // largest value over the gap between theirs. The caller must see that this is enough.
  [[nodiscard]] Matrix separate_vectors(Range wanted, Team team) const;

 private:
  void tridiagonalise(Team team);
  // Whether the first `count` separate vectors are orthogonal to within `accuracy`.
  [[nodiscard]] bool separates(Index count, double accuracy) const;
  [[nodiscard]] Matrix rotated_vectors(Index count, Team team) const;
  // Turns eigenvectors of the tridiagonal form, one in each lane, into these columns of the result.
  void reflect_back(double* lanes_of_vectors, const Matrix& result, Index first_column) const;

  Matrix reflectors_;  // row m holds the u of I − τ u uᵀ, which acts on the first m entries
  std::vector<double> taus_, values_;
  Tridiagonal form_;
};

}  // namespace layersim
