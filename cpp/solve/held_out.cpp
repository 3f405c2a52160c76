#include "solve/held_out.hpp"

#include <cmath>

#include "reductions/elementwise.hpp"

namespace layersim {
namespace {

void add_row(const double* guess, const double* truth, Range columns, double share, double* __restrict guess_mean,
             double* __restrict truth_mean, double* __restrict guess_squares, double* __restrict truth_squares,
             double* __restrict cross, double* __restrict misses) {
  for (Index j = columns.begin; j < columns.end; ++j) {
    const double guess_step = guess[j] - guess_mean[j];
    const double truth_step = truth[j] - truth_mean[j];
    guess_mean[j] += share * guess_step;
    truth_mean[j] += share * truth_step;
    guess_squares[j] += (1 - share) * guess_step * guess_step;
    truth_squares[j] += (1 - share) * truth_step * truth_step;
    cross[j] += (1 - share) * guess_step * truth_step;
    misses[j] += (guess[j] - truth[j]) * (guess[j] - truth[j]);
  }
}

}  // namespace

void Agreement::add(const Matrix& guesses, const Matrix& truths, Team team) {
  constexpr Index columns_a_task = 256;
  const Range all{0, truths.columns};
  team.sized_for(static_cast<double>(truths.rows * truths.columns)).for_each(all.pieces(columns_a_task), [&](Index k) {
    for (Index i = 0; i < truths.rows; ++i) {
      add_row(guesses.row(i), truths.row(i), all.piece(k, columns_a_task), 1 / static_cast<double>(rows_ + i + 1),
              sums_.row(0), sums_.row(1), sums_.row(2), sums_.row(3), sums_.row(4), sums_.row(5));
    }
  });
  rows_ += truths.rows;
}

FoldScores Agreement::scores(Index choice, double reach, const Values& training_squares) const {
  constexpr double least_spread = 1e-10;
  FoldScores result{choice, Values(sums_.columns, std::nan("")), Values(sums_.columns, std::nan(""))};
  for (Index j = 0; j < sums_.columns; ++j) {
    const double guess_spread = std::sqrt(sums_(2, j));
    const double truth_squares = sums_(3, j);
    if (truth_squares == 0) continue;
    const bool varies = training_squares[j] > 0 && guess_spread > least_spread * reach * std::sqrt(training_squares[j]);
    result.correlations[j] = varies ? std::clamp(sums_(4, j) / guess_spread / std::sqrt(truth_squares), -1., 1.) : 0;
    result.r2[j] = 1 - sums_(5, j) / truth_squares;
  }
  return result;
}

void add_errors(const View& fits, const Matrix& truths, const double* weights, double* __restrict errors) {
  for (Index i = 0; i < truths.rows; ++i) {
    const double* fit = row_of(fits, i);
    const double* truth = truths.row(i);
    const double weight = weights[i];
    for (Index j = 0; j < truths.columns; ++j) errors[j] += weight * (fit[j] - truth[j]) * (fit[j] - truth[j]);
  }
}

Matrix values_in(const Source& source, Range rows, Team team) {
  Matrix values = Matrix::contiguous(rows.size(), source.columns());
  copy_rows(source, rows, {0, source.columns()}, values.row(0), team);
  return values;
}

}  // namespace layersim
