// How well a regression predicts the rows that one fold holds out.
#pragma once

#include "engine/source.hpp"
#include "engine/team.hpp"

namespace layersim {

// Beyond this multiple of the predictors' sum of squares, α changes only the size of the predictions.
inline constexpr double most_alpha_share = 1e30;

// A layer's rows on both sides of a fold, less the mean of the training rows. The caller keeps their values alive.
struct SplitRows {
  Source training, held_out;
};

// The alphas to choose from, in increasing order. Of those that tie, the first is chosen.
struct Penalties {
  Values alphas;
  // Where the predictors have a direction whose sum of squares is under this, a lesser α would leave the fit to
  // rounding, and acts as this one.
  double floor = 0;
};

struct FoldScores {
  Index choice = 0;         // the place of the α with the least leave-one-out error
  Values correlations, r2;  // of each target, or NaN for one that is constant in the held-out rows
  bool at_floor = false;
};

// Sums over held-out rows, each column about its running mean (Welford 1962).
class Agreement {
 public:
  explicit Agreement(Index targets) : sums_(Matrix::zeros(6, targets)) {}

  void add(const Matrix& guesses, const Matrix& truths, Team team);
  // `reach` is about the norm of the map from the training targets, which have these squares, to the predictions.
  // Predictions that vary by next to nothing beside that are constant, and have a correlation of 0.
  [[nodiscard]] FoldScores scores(Index choice, double reach, const Values& training_squares) const;

 private:
  Matrix sums_;  // as `add_row` names them
  Index rows_ = 0;
};

// Adds each column's Σ wᵢ (fitᵢ − truthᵢ)² to `errors`.
void add_errors(const View& fits, const Matrix& truths, const double* weights, double* errors);

Matrix values_in(const Source& source, Range rows, Team team);

// Calls visit(i) for each row of so many values.
template <class Visit>
void for_each_row(Index rows, Index width, Team team, Visit visit) {
  constexpr Index rows_a_task = 32;
  const Range all{0, rows};
  team.sized_for(static_cast<double>(rows * width)).for_each(all.pieces(rows_a_task), [&](Index task) {
    const Range some = all.piece(task, rows_a_task);
    for (Index i = some.begin; i < some.end; ++i) visit(i);
  });
}

}  // namespace layersim
