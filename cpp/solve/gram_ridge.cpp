// Let G be the inverse of K + αI among centred vectors, and C = GY. If the rows F are held out, their residuals are
// G_FF⁻¹ C_F. The other rows' own G and C are what is left after eliminating F, and row i's leave-one-out residual is
// then Cᵢ / Gᵢᵢ.
#include "solve/gram_ridge.hpp"

#include <cmath>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "reductions/elementwise.hpp"
#include "solve/inverse.hpp"
#include "solve/probes.hpp"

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

  [[nodiscard]] Matrix times(const Source& targets, Team team) const {
    return product({view_of(values)}, targets, Lanes::features, team);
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
    for (Index i = 0; i < std::ssize(weights_); ++i) weights_[i] = std::pow(inverse.values(i, i) - weights_[i], -2);
    for (const Index i : rows) weights_[i] = 0;
  }

  // Each column's leave-one-out error on the training rows, given C.
  [[nodiscard]] Values errors(const Matrix& coefficients, Team team) const {
    Values sums(coefficients.columns);
    add_errors(view_of(product(coupling_, whitened(coefficients, team), team)), coefficients, weights_.data(),
               sums.data());
    return sums;
  }

  [[nodiscard]] FoldScores scores(const Matrix& coefficients, const SplitRows& target, Index choice, Team team) const {
    // Beyond this condition number, rounding outgrows what counts as constant predictions.
    constexpr double benign_condition = 1e5;
    const Matrix truths = values_in(target.held_out, {0, std::ssize(rows_)}, team);
    const double shrinkage = inverse_.trace / inverse_.alpha;
    // Predictions that have shrunk to little would be lost in the difference of the truths and the residuals.
    const Matrix guesses = shrinkage < 1 ? times(held_out_kernel(), of_training_rows(coefficients, team), team)
                                         : product(factor_, whitened(coefficients, team), team);
    for (Index i = 0; i < truths.rows && shrinkage >= 1; ++i)
      std::ranges::transform(truths[i], guesses[i], guesses.row(i), std::minus());
    Agreement agreement(truths.columns);
    agreement.add(guesses, truths, team);
    const double condition = inverse_.trace * inverse_.norm / static_cast<double>(coupling_.columns);
    return agreement.scores(choice, std::min(shrinkage, 1.) * std::max(1., condition / benign_condition),
                            column_squares(target.training, team));
  }

 private:
  // W C_F, for WᵀW = G_FF⁻¹.
  [[nodiscard]] Matrix whitened(const Matrix& coefficients, Team team) const {
    return times(factor_, rows_of(coefficients, rows_), team);
  }

  // Their own C, with zeros in the other rows.
  [[nodiscard]] Matrix of_training_rows(const Matrix& coefficients, Team team) const {
    const Matrix taken = product(coupling_, whitened(coefficients, team), team);
    return Matrix::of(taken.rows, taken.columns,
                      [&](Index i, Index j) { return weights_[i] == 0 ? 0 : coefficients(i, j) - taken(i, j); });
  }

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
  Values weights_;            // 1 / Gᵢᵢ² of each training row, and 0 for the others
};

// For each target and fold, the alphas that may be the best.
using Candidates = std::vector<std::vector<std::vector<Index>>>;

// The inverse of each α that the probes leave must be found again.
bool probing_pays(Index n, std::span<const GramTarget> targets, Index alphas) {
  constexpr Index rows_a_column = 2;  // an inverse takes as long as trying n over this many targets
  constexpr Index alphas_a_survivor = 5;
  Index columns = 0;
  for (const GramTarget& target : targets) columns += target.centred.columns();
  const auto has_many = [alphas](const GramTarget& target) { return probes_pay(target.centred.columns(), alphas); };
  return std::ranges::all_of(targets, has_many) &&
         (columns - std::ssize(targets) * probe_count) * rows_a_column * alphas_a_survivor > n;
}

void probe(Candidates& candidates, Inverse& inverse, std::span<const std::vector<Index>> folds,
           std::span<const GramTarget> targets, const Penalties& penalties, Team team) {
  const Index alphas = std::ssize(penalties.alphas);
  std::vector<Matrix> probes;
  std::vector<Matrix> errors;  // by target, and then by fold
  for (const GramTarget& target : targets) {
    probes.push_back(probes_of(target.centred, team));
    for (std::size_t f = 0; f < folds.size(); ++f) errors.emplace_back(alphas, probe_count);
  }
  for (Index a = 0; a < alphas; ++a) {
    inverse.find(penalties.alphas[a], penalties.floor, team);
    std::vector<Matrix> coefficients;
    coefficients.reserve(probes.size());
    for (const Matrix& mixtures : probes) coefficients.push_back(inverse.times({view_of(mixtures)}, team));
    for (std::size_t f = 0; f < folds.size(); ++f) {
      const Elimination elimination(inverse, folds[f], team);
      for (std::size_t t = 0; t < targets.size(); ++t)
        std::ranges::copy(elimination.errors(coefficients[t], team), errors[t * folds.size() + f].row(a));
    }
  }
  for (std::size_t k = 0; k < errors.size(); ++k) drop_worse(candidates[k / folds.size()][k % folds.size()], errors[k]);
}

}  // namespace

std::vector<std::vector<FoldScores>> gram_ridge(const Matrix& gram, std::span<const std::vector<Index>> folds,
                                                std::span<const GramTarget> targets, const Penalties& penalties,
                                                Team team) {
  std::vector<Index> all(penalties.alphas.size());
  std::iota(all.begin(), all.end(), 0);  // NOLINT(modernize-use-ranges): for clang 14
  Candidates candidates(targets.size(), std::vector(folds.size(), all));
  Inverse inverse(gram);
  if (probing_pays(gram.rows, targets, std::ssize(all))) probe(candidates, inverse, folds, targets, penalties, team);

  std::vector best(targets.size(), std::vector<FoldScores>(folds.size()));
  std::vector least_errors(targets.size(), Values(folds.size(), HUGE_VAL));
  for (const Index a : all) {
    const auto is_tried = [a](const std::vector<Index>& alphas) { return std::ranges::binary_search(alphas, a); };
    const auto in_some_fold = [&](const auto& by_fold) { return std::ranges::any_of(by_fold, is_tried); };
    if (std::ranges::none_of(candidates, in_some_fold)) continue;
    inverse.find(penalties.alphas[a], penalties.floor, team);
    std::vector<Matrix> coefficients(targets.size());
    for (std::size_t t = 0; t < targets.size(); ++t) {
      if (in_some_fold(candidates[t])) coefficients[t] = inverse.times(targets[t].centred, team);
    }
    for (std::size_t f = 0; f < folds.size(); ++f) {
      std::optional<Elimination> elimination;
      for (std::size_t t = 0; t < targets.size(); ++t) {
        const std::vector<Index>& alphas = candidates[t][f];
        if (!is_tried(alphas)) continue;
        if (!elimination) elimination.emplace(inverse, folds[f], team);
        const double error = alphas.size() > 1 ? total(elimination->errors(coefficients[t], team)) : 0;
        if (a > alphas[0] && !(error < least_errors[t][f])) continue;
        least_errors[t][f] = error;
        best[t][f] = elimination->scores(coefficients[t], targets[t].folds[f], a, team);
        best[t][f].at_floor = inverse.at_floor;
      }
    }
  }
  return best;
}

}  // namespace layersim
