// Row i's leave-one-out residual is its own residual over 1 − hᵢ, for its leverage hᵢ. With the weights w = (1 − h)⁻²
// and the residuals R = Ȳ − U F L, an α's error is Σ wᵢ ‖rᵢ‖². Expanding that square leaves the targets only in ȲLᵀ and
// LLᵀ, which serve every α. The expansion cancels, so it only screens the alphas, and residuals settle any that are
// left. Where the targets are many, probes go first.
#include "solve/ridge.hpp"

#include <cmath>
#include <deque>
#include <numeric>

#include "kernels/simd.hpp"
#include "reductions/elementwise.hpp"
#include "solve/probes.hpp"
#include "solve/symmetric.hpp"

namespace layersim {
namespace {

// As shares of the largest eigenvalue: what rounding makes of a zero one, and the least α whose leave-one-out error
// still has digits where a row's leverage is nearly 1.
constexpr double null_share = 1e-15, least_judged_share = 1e-12;

double real(Index count) { return static_cast<double>(count); }

// Σ aᵢbᵢcᵢ, for arrays of any length.
double weighted_inner(std::span<const double> a, const double* b, const double* c) {
  constexpr Index n = width<double>;
  const Index vectors = std::ssize(a) / n;
  double total = sum(sum_of(
      vectors, [&](Index k) { return load<double>(&a[k * n]) * load<double>(b + k * n) * load<double>(c + k * n); }));
  for (Index k = vectors * n; k < std::ssize(a); ++k) total += a[k] * b[k] * c[k];
  return total;
}

// The upper triangle of its product with itself.
Matrix own_product(const Source& source, Lanes axis, Arithmetic arithmetic, Team team) {
  return product_of(std::array{Operand::whole(source, axis)}, recipe_for(arithmetic), team).values;
}

// Some rows of the source, times the transpose of the matrix.
Matrix rows_times(const Source& source, Range rows, const Matrix& matrix, Arithmetic arithmetic, Team team) {
  const Source other{view_of(matrix)};
  return product_of({&source, Lanes::samples, rows}, Operand::whole(other, Lanes::samples), recipe_for(arithmetic),
                    team)
      .values;
}

}  // namespace

// One target's search for its α.
struct Ridge::Search {
  const SplitRows* rows;
  Matrix loadings;
  Values squares;                 // of each column, on the training rows
  std::vector<Index> candidates;  // the alphas that may still be the best

  [[nodiscard]] bool is_open() const { return candidates.size() > 1; }

  // Keeps those whose error, give or take its margin, could be the least.
  void narrow(std::span<const double> errors, std::span<const double> margins) {
    double least = HUGE_VAL;
    for (const Index a : candidates) least = std::min(least, errors[a] + margins[a]);
    std::erase_if(candidates, [&](Index a) { return errors[a] - margins[a] > least; });
  }
};

Ridge::Ridge(const View& moments, SplitRows predictors, Team team) : rows_(std::move(predictors)) {
  const Spectrum spectrum(copy_of(moments), team);
  for (const double square : spectrum.values()) {
    if (squares_.empty() || square > null_share * squares_[0]) squares_.push_back(square);
  }
  weakest_ = spectrum.values().back();
  const Matrix vectors = spectrum.all_vectors(team);
  axes_ = Matrix::of(size(), vectors.rows,
                     [&](Index k, Index j) { return squares_[k] > 0 ? vectors(j, k) / std::sqrt(squares_[k]) : 0; });
}

Index Ridge::block_rows(Index columns) {
  // Fewer rows would not repay packing the other operand, and more would only take memory.
  constexpr Index fewest = 1024, most = 16384, usual_values = Index{1} << 21;
  return std::clamp(usual_values / columns, fewest, most);
}

Index Ridge::block_rows(std::span<const Search> searches) const {
  Index widest = size();
  for (const Search& search : searches) widest = std::max(widest, search.loadings.columns);
  return block_rows(widest);
}

Matrix Ridge::coordinates(const Source& predictors, Range rows, Team team) const {
  return rows_times(predictors, rows, axes_, Arithmetic::float64, team);
}

Matrix Ridge::factors_of(const Values& alphas, double least) const {
  const double most = most_alpha_share * squares_[0];
  return Matrix::of(std::ssize(alphas), size(), [&](Index a, Index k) {
    return squares_[k] > 0 ? squares_[k] / (squares_[k] + std::min(std::max(alphas[a], least), most)) : 0;
  });
}

// A row of w for each α.
Matrix Ridge::row_weights(const Matrix& basis, const Matrix& factors, Team team) const {
  constexpr double least_room = 1e-15;
  const double whole = 1 - 1 / real(rows_.training.rows());
  Matrix weights(factors.rows, basis.rows);
  for_each_row(basis.rows, size() * factors.rows, team, [&](Index i) {
    for (Index a = 0; a < factors.rows; ++a) {
      const double room = std::max(least_room, whole - weighted_inner(factors[a], basis.row(i), basis.row(i)));
      weights(a, i) = 1 / (room * room);
    }
  });
  return weights;
}

// The error is Σ wᵢ‖ȳᵢ‖² − 2 Σ wᵢ uᵢ F (L ȳᵢ) + ⟨UᵀWU, F LLᵀ F⟩. The product UᵀWU serves all the targets.
void Ridge::screen(std::span<Search> searches, const Matrix& factors, Arithmetic arithmetic, Team team) const {
  // Of the terms that cancel: seven deviations of one product in float32, and far more in float64.
  const double rounding = arithmetic == Arithmetic::float32 ? 2e-6 : 1e-13;
  constexpr double fewest_terms = 1e4;  // in a pass of residuals, below which a screen cannot repay setting it up
  const Range training{0, rows_.training.rows()};

  std::vector<Search*> open;
  std::vector<bool> wanted(factors.rows);
  double residual_terms = 0;  // for each entry of U
  double screen_terms = 0;
  for (Search& search : searches) {
    if (!search.is_open() || !well_within_range(total(search.squares))) continue;
    open.push_back(&search);
    for (const Index a : search.candidates) wanted[a] = true;
    residual_terms += real(search.loadings.columns * std::ssize(search.candidates));
    screen_terms += 2 * real(search.loadings.columns);
  }
  screen_terms += real(size() * std::ranges::count(wanted, true)) / 2;
  if (screen_terms * cycles_per_term(arithmetic) >= residual_terms * cycles_per_term(Arithmetic::float64) ||
      residual_terms * real(size() * training.size()) < fewest_terms * real(factors.rows))
    return;

  std::vector<Matrix> couplings;  // LLᵀ
  couplings.reserve(open.size());
  for (const Search* search : open) {
    const Source loadings{view_of(search->loadings)};
    couplings.push_back(own_product(loadings, Lanes::samples, Arithmetic::float64, team));
  }
  const Matrix errors = Matrix::zeros(std::ssize(open), factors.rows);
  const Matrix margins = Matrix::zeros(std::ssize(open), factors.rows);
  for_each_piece(training, block_rows(searches), [&](Range rows) {
    const Matrix basis = coordinates(rows_.training, rows, team);
    const Matrix weights = row_weights(basis, factors, team);

    for (Index t = 0; t < errors.rows; ++t) {
      const Source& target = open[t]->rows->training;
      const Matrix along = rows_times(target, rows, open[t]->loadings, arithmetic, team);
      const Matrix values = values_in(target, rows, team);
      const Matrix terms(factors.rows + 1, rows.size());
      for_each_row(rows.size(), size() * factors.rows, team, [&](Index i) {
        for (Index a = 0; a < factors.rows; ++a) terms(a, i) = weighted_inner(factors[a], basis.row(i), along.row(i));
        terms(factors.rows, i) = inner(values[i], values[i]);
      });
      for (Index a = 0; a < factors.rows; ++a) {
        const double own = inner(weights[a], terms[factors.rows]);
        errors(t, a) += own - 2 * inner(weights[a], terms[a]);
        margins(t, a) += rounding * own;
      }
    }

    for (Index a = 0; a < factors.rows; ++a) {
      if (!wanted[a]) continue;
      RowFrame roots{Values(rows.size(), 1), Values(rows.size()), Values(rows.size()), Values(rows.size())};
      std::ranges::transform(weights[a], roots.gain.begin(), [](double weight) { return std::sqrt(weight); });
      const Source weighted{view_of(basis), {}, std::make_shared<const RowFrame>(std::move(roots))};
      const Matrix overlaps = own_product(weighted, Lanes::features, arithmetic, team);
      for (Index t = 0; t < errors.rows; ++t) {
        Values diagonal(size());
        Values upper(size());
        for_each_row(size(), size(), team, [&](Index k) {
          diagonal[k] = factors(a, k) * overlaps(k, k) * couplings[t](k, k);
          upper[k] = weighted_inner(factors[a].subspan(k + 1), &overlaps(k, k + 1), &couplings[t](k, k + 1));
        });
        const double own = inner(factors[a], diagonal);
        const double fitted = own + 2 * inner(factors[a], upper);
        errors(t, a) += fitted;
        margins(t, a) += rounding * (own + std::abs(fitted));
      }
    }
  });
  for (Index t = 0; t < errors.rows; ++t) open[t]->narrow(errors[t], margins[t]);
}

std::vector<Matrix> Ridge::errors_of(std::span<const Search> searches, const Matrix& factors, Team team) const {
  constexpr Index stacked_columns = 512;  // narrow targets take several alphas in one product
  std::vector<Matrix> errors(searches.size());
  if (std::ranges::none_of(searches, &Search::is_open)) return errors;
  for (std::size_t t = 0; t < searches.size(); ++t)
    errors[t] = Matrix::zeros(factors.rows, searches[t].loadings.columns);
  for_each_piece({0, rows_.training.rows()}, block_rows(searches), [&](Range rows) {
    const Matrix basis = coordinates(rows_.training, rows, team);
    const Matrix weights = row_weights(basis, factors, team);
    for (std::size_t t = 0; t < searches.size(); ++t) {
      const Search& search = searches[t];
      if (!search.is_open()) continue;
      const Index q = search.loadings.columns;
      const Matrix values = values_in(search.rows->training, rows, team);
      for_each_piece({0, std::ssize(search.candidates)}, divide_up(stacked_columns, q), [&](Range some) {
        const auto alphas = std::span(search.candidates).subspan(some.begin, some.size());
        const Matrix shrunk(size(), q * some.size());
        for_each_row(size(), shrunk.columns, team, [&](Index k) {
          for (Index s = 0; s < some.size(); ++s) {
            std::ranges::transform(search.loadings[k], &shrunk(k, s * q),
                                   [factor = factors(alphas[s], k)](double loading) { return factor * loading; });
          }
        });
        const Matrix fits = times(basis, shrunk, team);
        team.sized_for(real(rows.size() * fits.columns)).for_each(some.size(), [&](Index s) {
          add_errors(columns_of(fits, {s * q, (s + 1) * q}), values, weights.row(alphas[s]), errors[t].row(alphas[s]));
        });
      });
    }
  });
  return errors;
}

void Ridge::probe(std::span<Search> searches, const Matrix& factors, Team team) const {
  std::deque<Matrix> mixtures;
  std::deque<SplitRows> rows;
  std::vector<Search> probes;
  std::vector<Search*> probed;
  for (Search& search : searches) {
    if (!probes_pay(search.loadings.columns, std::ssize(search.candidates))) continue;
    rows.push_back({.training = {view_of(mixtures.emplace_back(probes_of(search.rows->training, team)))}});
    probes.push_back({&rows.back(), probes_of({view_of(search.loadings)}, team), {}, search.candidates});
    probed.push_back(&search);
  }
  const std::vector<Matrix> errors = errors_of(probes, factors, team);
  for (std::size_t t = 0; t < probed.size(); ++t) drop_worse(probed[t]->candidates, errors[t]);
}

void Ridge::settle(std::span<Search> searches, const Matrix& factors, Team team) const {
  const std::vector<Matrix> errors = errors_of(searches, factors, team);
  for (std::size_t t = 0; t < searches.size(); ++t) {
    if (!searches[t].is_open()) continue;
    Values totals(factors.rows);
    for (const Index a : searches[t].candidates) totals[a] = total(errors[t][a]);
    searches[t].narrow(totals, Values(factors.rows));
  }
}

std::vector<FoldScores> Ridge::predict(std::span<const Search> searches, const Matrix& factors, Team team) const {
  std::vector<Agreement> agreements;
  agreements.reserve(searches.size());
  for (const Search& search : searches) agreements.emplace_back(search.loadings.columns);
  Values squared_reach(searches.size());
  for_each_piece({0, rows_.held_out.rows()}, block_rows(searches), [&](Range rows) {
    const Matrix all = coordinates(rows_.held_out, rows, team);
    for (std::size_t t = 0; t < searches.size(); ++t) {
      const Search& search = searches[t];
      const double* chosen = factors.row(search.candidates[0]);
      const Matrix shrunk = Matrix::of(rows.size(), size(), [&](Index i, Index k) { return all(i, k) * chosen[k]; });
      for (Index i = 0; i < rows.size(); ++i) squared_reach[t] += inner(shrunk[i], shrunk[i]);
      agreements[t].add(times(shrunk, search.loadings, team), values_in(search.rows->held_out, rows, team), team);
    }
  });
  std::vector<FoldScores> result;
  result.reserve(searches.size());
  for (std::size_t t = 0; t < searches.size(); ++t)
    result.push_back(agreements[t].scores(searches[t].candidates[0], std::sqrt(squared_reach[t]), searches[t].squares));
  return result;
}

std::vector<FoldScores> Ridge::scores(std::span<const RidgeTarget> targets, const Penalties& penalties,
                                      Team team) const {
  const Values& alphas = penalties.alphas;
  const double floor = weakest_ < penalties.floor ? penalties.floor : 0;
  std::vector<Index> all(alphas.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<Search> searches;
  searches.reserve(targets.size());
  for (const RidgeTarget& target : targets) {
    searches.push_back({&target.rows, product(transposed(view_of(axes_)), target.cross, team),
                        column_squares(target.rows.training, team), all});
  }
  const Matrix factors = factors_of(alphas, std::max(floor, least_judged_share * squares_[0]));
  probe(searches, factors, team);
  for (const Arithmetic rung : {Arithmetic::float32, Arithmetic::float64}) screen(searches, factors, rung, team);
  settle(searches, factors, team);
  std::vector<FoldScores> result = predict(searches, factors_of(alphas, floor), team);
  for (FoldScores& each : result) each.at_floor = floor > 0 && alphas[each.choice] <= floor;
  return result;
}

}  // namespace layersim
