// Let G be the inverse of K + αI among centred vectors, and C = GY. If the rows F are held out, their residuals are
// G_FF⁻¹ C_F. The other rows' own G and C are what is left after eliminating F, and row i's leave-one-out residual is
// then Cᵢ / Gᵢᵢ.
#include "solve/gram_ridge.hpp"

#include <cmath>
#include <stdexcept>

#include "reductions/elementwise.hpp"
#include "solve/inverse.hpp"

namespace layersim {
namespace {

using Rows = std::span<const Index>;

Matrix rows_of(const Matrix& matrix, Rows rows) {
  return Matrix::of(std::ssize(rows), matrix.columns, [&](Index i, Index j) { return matrix(rows[i], j); });
}

class Inverse {
 public:
  explicit Inverse(const Matrix& kernel) : gram(kernel), values(gram.rows, gram.rows) {
    for (Index i = 0; i < gram.rows; ++i) trace += gram(i, i);
  }

  void find(double wanted, double floor, Team team) {
    const bool found = succeeds(std::min(wanted, most_alpha_share * trace), team);
    // A direction under the floor adds over half the floor's inverse to the norm.
    at_floor = wanted <= floor && (!found || 2 * floor * norm > 1);
    if (found && (!at_floor || wanted >= floor)) return;
    if (!succeeds(floor, team)) throw std::logic_error("a Gram matrix is not positive");
  }

  const Matrix& gram;
  Matrix values;
  double trace = 0, alpha = 0;
  double norm = 0;  // the trace of the inverse, which bounds its eigenvalues
  bool at_floor = false;

 private:
  // The constant vector gets an eigenvalue of its own, whose inverse is taken out again.
  bool succeeds(double ridge, Team team) {
    const Index n = gram.rows;
    const auto rows = static_cast<double>(n);
    const double constant = trace / rows;
    alpha = ridge;
    for_each_row(n, n, team, [&](Index i) {
      std::ranges::transform(gram[i], values.row(i), [shift = constant / rows](double k) { return k + shift; });
      values(i, i) += alpha;
    });
    if (!invert_factor(values, team)) return false;
    square_factor(values, team);
    team.count(n * n * n / 2);
    for_each_row(n, n, team, [&, shift = 1 / rows / (constant + alpha)](Index i) {
      for (double& value : values[i]) value -= shift;
    });
    norm = 0;
    for (Index i = 0; i < n; ++i) norm += values(i, i);
    return true;
  }
};

// The inverse, with one fold's rows eliminated.
class Elimination {
 public:
  Elimination(const Inverse& inverse, Rows rows, Team team)
      : inverse_(inverse), rows_(rows), factor_(Matrix::of(std::ssize(rows), std::ssize(rows), [&](Index i, Index j) {
          return inverse.values(rows[i], rows[j]);
        })) {
    if (!invert_factor(factor_, team)) throw std::logic_error("a block of an inverse is not positive");
    coupling_ = times(factor_, rows_of(inverse.values, rows), team);
    weights_ = column_squares({view_of(coupling_)}, team);
    weights_.resize(inverse.values.rows);
    for (Index i = 0; i < std::ssize(weights_); ++i) weights_[i] = 1 / (inverse.values(i, i) - weights_[i]);
    for (const Index i : rows) weights_[i] = 0;
  }

  struct Fit {
    Matrix whitened;      // W C_F, for WᵀW = G_FF⁻¹
    Matrix coefficients;  // the training rows' own C, with zeros in the others
    double error;
  };

  [[nodiscard]] Fit fit(const Matrix& coefficients, Team team) const {
    Matrix whitened = times(factor_, rows_of(coefficients, rows_), team);
    Matrix left = product(coupling_, whitened, team);
    Values errors(left.rows);
    for_each_row(left.rows, left.columns, team, [&](Index i) {
      std::ranges::transform(coefficients[i], left[i], left.row(i), std::minus());
      if (weights_[i] == 0) std::ranges::fill(left[i], 0);
      errors[i] = inner(left[i], left[i]) * weights_[i] * weights_[i];
    });
    return {std::move(whitened), std::move(left), total(errors)};
  }

  [[nodiscard]] FoldScores scores(const Fit& fit, const SplitRows& target, Index choice, Team team) const {
    // Beyond this condition number, rounding outgrows what counts as constant predictions.
    constexpr double benign_condition = 1e5;
    const Matrix truths = values_in(target.held_out, {0, std::ssize(rows_)}, team);
    const double shrinkage = inverse_.trace / inverse_.alpha;
    // Predictions that have shrunk to little would be lost in the difference of the truths and the residuals.
    const Matrix guesses =
        shrinkage < 1 ? times(held_out_kernel(), fit.coefficients, team) : product(factor_, fit.whitened, team);
    for (Index i = 0; i < truths.rows && shrinkage >= 1; ++i)
      std::ranges::transform(truths[i], guesses[i], guesses.row(i), std::minus());
    Agreement agreement(truths.columns);
    agreement.add(guesses, truths, team);
    const double condition = inverse_.trace * inverse_.norm / static_cast<double>(coupling_.columns);
    return agreement.scores(choice, std::min(shrinkage, 1.) * std::max(1., condition / benign_condition),
                            column_squares(target.training, team));
  }

 private:
  // The held-out rows of K, less the mean of the training rows. That of all the rows is zero.
  [[nodiscard]] Matrix held_out_kernel() const {
    Matrix kernel = rows_of(inverse_.gram, rows_);
    Values sums(kernel.columns);
    for (Index i = 0; i < kernel.rows; ++i) std::ranges::transform(sums, kernel[i], sums.begin(), std::plus());
    const auto training_rows = static_cast<double>(kernel.columns - kernel.rows);
    for (Index i = 0; i < kernel.rows; ++i) {
      for (Index j = 0; j < kernel.columns; ++j) kernel(i, j) += sums[j] / training_rows;
    }
    return kernel;
  }

  const Inverse& inverse_;
  Rows rows_;
  Matrix factor_, coupling_;  // W, and W times the fold's rows of G
  Values weights_;            // 1 / Gᵢᵢ of each training row, and 0 for the others
};

}  // namespace

std::vector<std::vector<FoldScores>> gram_ridge(const Matrix& gram, std::span<const std::vector<Index>> folds,
                                                std::span<const GramTarget> targets, const Penalties& penalties,
                                                Team team) {
  std::vector best(targets.size(), std::vector<FoldScores>(folds.size()));
  std::vector least_errors(targets.size(), Values(folds.size(), HUGE_VAL));
  Inverse inverse(gram);
  for (Index a = 0; a < std::ssize(penalties.alphas); ++a) {
    inverse.find(penalties.alphas[a], penalties.floor, team);
    std::vector<Matrix> coefficients;
    coefficients.reserve(targets.size());
    for (const GramTarget& target : targets)
      coefficients.push_back(product(Source{view_of(inverse.values)}, target.centred, Lanes::features, team));
    for (std::size_t f = 0; f < folds.size(); ++f) {
      const Elimination elimination(inverse, folds[f], team);
      for (std::size_t t = 0; t < targets.size(); ++t) {
        const Elimination::Fit fit = elimination.fit(coefficients[t], team);
        if (a > 0 && !(fit.error < least_errors[t][f])) continue;
        least_errors[t][f] = fit.error;
        best[t][f] = elimination.scores(fit, targets[t].folds[f], a, team);
        best[t][f].at_floor = inverse.at_floor;
      }
    }
  }
  return best;
}

}  // namespace layersim
