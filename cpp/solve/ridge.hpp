// Ridge regression with an intercept from the moments of one fold's training rows.
#pragma once

#include <span>
#include <vector>

#include "engine/recipe.hpp"
#include "solve/held_out.hpp"

namespace layersim {

struct RidgeTarget {
  SplitRows rows;
  View cross;  // X̄ᵀȲ of the training rows
};

// The predictors in their principal axes: X̄ = U √Λ Vᵀ on the training rows. This one decomposition serves every α and
// every target, since a fit is U F L for the factors F = Λ / (Λ + α) and the target's loadings L = UᵀȲ.
class Ridge {
 public:
  // From X̄ᵀX̄ of the training rows.
  Ridge(const View& moments, SplitRows predictors, Team team);

  [[nodiscard]] std::vector<FoldScores> scores(std::span<const RidgeTarget> targets, const Penalties& penalties,
                                               Team team) const;

  // Rows are taken in blocks of this many, if each has so many values.
  static Index block_rows(Index columns);

 private:
  struct Search;

  [[nodiscard]] Index size() const { return std::ssize(squares_); }
  [[nodiscard]] Index block_rows(std::span<const Search> searches) const;
  // Some rows of U, or their like among the held-out rows.
  [[nodiscard]] Matrix coordinates(const Source& predictors, Range rows, Team team) const;
  // A row of F for each α, which acts as at least `least`.
  [[nodiscard]] Matrix factors_of(const Values& alphas, double least) const;
  [[nodiscard]] Matrix row_weights(const Matrix& basis, const Matrix& factors, Team team) const;

  // For each open search, the leave-one-out error of each candidate α in each column.
  [[nodiscard]] std::vector<Matrix> errors_of(std::span<const Search> searches, const Matrix& factors, Team team) const;

  // Each narrows the searches further.
  void probe(std::span<Search> searches, const Matrix& factors, Team team) const;
  void screen(std::span<Search> searches, const Matrix& factors, Arithmetic arithmetic, Team team) const;
  void settle(std::span<Search> searches, const Matrix& factors, Team team) const;
  [[nodiscard]] std::vector<FoldScores> predict(std::span<const Search> searches, const Matrix& factors,
                                                Team team) const;

  SplitRows rows_;
  Values squares_;  // Λ, without what is lost in rounding
  double weakest_;  // with that
  Matrix axes_;     // (V / √Λ)ᵀ
};

}  // namespace layersim
