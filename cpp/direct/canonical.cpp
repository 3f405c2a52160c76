#include "direct/canonical.hpp"

#include <numeric>

#include "direct/chance.hpp"
#include "solve/singular.hpp"
#include "solve/symmetric.hpp"
#include "solve/whiten.hpp"

namespace layersim::direct {
namespace {

Blocks::Own whitened_layers(Measure measure) {
  if (measure == Measure::procrustes) return Blocks::Own::neither;
  return measure == Measure::regression_r2 ? Blocks::Own::second : Blocks::Own::both;
}

double total(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); }

Matrix leading_vectors(const Spectrum& spectrum, Index count, double accuracy, Team team) {
  expect(spectrum.separates(count, accuracy));
  return spectrum.vectors({0, count}, team);
}

// A pass over the layers, with the blocks that the measure needs.
struct Pass {
  Moments moments;
  Totals totals;
};

Pass pass_for(const Question& question, const Study& study, Team team) {
  Blocks blocks(study.pairs, whitened_layers(question.measure));
  Moments found = moments({study.layers.begin(), study.layers.end()}, blocks.list(), recipe_for(Arithmetic::float64),
                          Wanted::blocks, team);
  std::vector<View> views = each(found.blocks, [](const Block& block) { return view_of(block.totals); });
  Totals totals{alignment_of(found, std::move(blocks)), std::move(views), study.tolerances().most_condition()};
  return {std::move(found), std::move(totals)};
}

class Subspaces {
 public:
  Subspaces(const Question& question, const Study& study, const Totals& totals, Team team);

  // The first layer's basis, transposed, times the second's.
  [[nodiscard]] Matrix cosines(Pair pair, Team team) const;
  [[nodiscard]] std::vector<double> correlations(const Matrix& cosines, Team team) const;

  [[nodiscard]] Answer scores(Team team) const;
  // All of an answer but its values.
  [[nodiscard]] Answer context() const;
  [[nodiscard]] std::vector<Matrix> weights() && { return std::move(weights_); }

 private:
  [[nodiscard]] Matrix basis_of(Index layer, Team team) const;
  [[nodiscard]] View block(Index i, Index j) const;
  [[nodiscard]] double value_of(Pair pair, Team team) const;
  [[nodiscard]] double pwcca_of(Pair pair, Team team) const;

  const Question& question_;
  const Study& study_;
  const Totals& totals_;
  std::vector<Matrix> weights_;
  double cycles_ = 0;  // of one decomposition, at most
};

Subspaces::Subspaces(const Question& question, const Study& study, const Totals& totals, Team team)
    : question_(question), study_(study), totals_(totals), weights_(totals.linear.layers.size()) {
  for (const Alignment::Layer& layer : totals.linear.layers) expect(layer.trace > 0);
  for (const View& each : totals.blocks)
    cycles_ = std::max(cycles_, decomposition_cycles(each.rows.size, each.columns.size));
  const Blocks whitened(study.pairs, whitened_layers(question.measure));
  team.sized_for(cycles_ * static_cast<double>(weights_.size())).for_each(std::ssize(weights_), [&](Index i) {
    if (question.measure != Measure::procrustes && whitened.has_own(i)) weights_[i] = basis_of(i, team.alone());
  });
}

View Subspaces::block(Index i, Index j) const {
  const View& stored = totals_.blocks[totals_.linear.blocks.place(i, j)];
  return i <= j ? stored : transposed(stored);
}

Matrix Subspaces::basis_of(Index layer, Team team) const {
  Whitener basis;
  if (question_.measure == Measure::svcca || question_.measure == Measure::svcca_r2) {
    const Spectrum spectrum(copy_of(block(layer, layer)), team);
    const std::vector<double>& squares = spectrum.values();
    const Index rank = kept(squares, question_.cut, study_.n);
    basis = {leading_vectors(spectrum, rank, study_.tolerances().basis, team),
             std::sqrt(squares[0] / squares[rank - 1])};
    const auto scales = each(std::span(squares).first(rank), [](double square) { return 1 / std::sqrt(square); });
    for (Index j = 0; j < basis.weights.rows; ++j) {
      for (Index k = 0; k < rank; ++k) basis.weights.row(j)[k] *= scales[k];
    }
  } else if (auto found = whiten(block(layer, layer), question_.cut.rtol)) {
    basis = std::move(*found);
  }
  expect(basis.weights.columns > 0 && basis.weights.columns < study_.n - 1 &&
         basis.condition <= totals_.most_condition);
  return std::move(basis.weights);
}

Matrix Subspaces::cosines(Pair pair, Team team) const {
  const Matrix half = product(block(pair[0], pair[1]), view_of(weights_[pair[0]]), team);
  return product(view_of(half), view_of(weights_[pair[1]]), team);
}

std::vector<double> Subspaces::correlations(const Matrix& cosines, Team team) const {
  const Index count = std::min(cosines.rows, cosines.columns);
  return each(singular_values(view_of(cosines), count, study_.tolerances().correlations, team),
              [](double value) { return std::min(value, 1.); });
}

double Subspaces::pwcca_of(Pair pair, Team team) const {
  const Matrix between = cosines(pair, team);
  const Index count = std::min(between.rows, between.columns);
  const View rows = transposed(view_of(between));
  const Spectrum spectrum(product(rows, rows, team), team);
  expect(between.rows + between.columns < study_.n && spectrum.values()[count - 1] > least_squared_correlation);
  const Matrix vectors = leading_vectors(spectrum, count, study_.tolerances().variables, team);
  const Matrix mixture = product(transposed(view_of(weights_[pair[0]])), view_of(vectors), team);
  return projection_weighted(view_of(product(block(pair[0], pair[0]), view_of(mixture), team)),
                             each(std::span(spectrum.values()).first(count), [](double x) { return std::sqrt(x); }));
}

double Subspaces::value_of(Pair pair, Team team) const {
  const auto [i, j] = pair;
  const auto trace = [&](Index layer) { return totals_.linear.layers[layer].trace; };
  const auto count = static_cast<double>(std::min(weights_[i].columns, weights_[j].columns));
  switch (question_.measure) {
    case Measure::procrustes: {
      const View cross = block(std::min(i, j), std::max(i, j));
      const Index rank = std::min(cross.rows.size, cross.columns.size);
      const double norms = std::sqrt(trace(i)) * std::sqrt(trace(j));
      return total(singular_values(cross, rank, study_.tolerances().nuclear_norm * norms, team)) / norms;
    }
    case Measure::regression_r2:
      return squared_norm(view_of(product(block(j, i), view_of(weights_[j]), team)), team) / trace(i);
    case Measure::pwcca:
      return i == j ? 1 : pwcca_of(pair, team);
    case Measure::cca_r2:
    case Measure::svcca_r2:
      return squared_norm(view_of(cosines(pair, team)), team) / count;
    default:
      return total(correlations(cosines(pair, team), team)) / count;
  }
}

Answer Subspaces::context() const {
  const Measure measure = question_.measure;
  Answer answer;
  if (measure != Measure::procrustes) answer.ranks = each(weights_, [](const Matrix& each) { return each.columns; });
  if (measure == Measure::procrustes || measure == Measure::pwcca) {
    const auto known = [&](Pair pair) {
      return totals_.linear.blocks.has_own(pair[0]) && totals_.linear.blocks.has_own(pair[1]);
    };
    if (std::ranges::all_of(study_.pairs, known))
      answer.linear_chance = each(study_.pairs, [&](Pair pair) { return totals_.linear.chance(pair, study_.n); });
    return answer;
  }
  answer.chance = each(study_.pairs, [&](Pair pair) {
    const Index first = measure == Measure::regression_r2 ? 0 : answer.ranks[pair[0]];
    const Index second = answer.ranks[pair[1]];
    if (measure == Measure::cca || measure == Measure::svcca)
      return mean_correlation_by_chance(first, second, study_.n);
    return static_cast<double>(std::max(first, second)) / static_cast<double>(study_.n - 1);
  });
  return answer;
}

Answer Subspaces::scores(Team team) const {
  Answer answer = context();
  answer.values.resize(study_.pairs.size());
  team.sized_for(cycles_ * static_cast<double>(study_.pairs.size())).for_each(std::ssize(study_.pairs), [&](Index k) {
    answer.values[k] = std::min(1., value_of(study_.pairs[k], study_.pairs.size() > 1 ? team.alone() : team));
  });
  return answer;
}

}  // namespace

double decompositions_cycles(const Question& question, const Study& study, std::span<const Index> widths) {
  double cycles = 0;
  for (const auto [i, j] : study.pairs) {
    // A layer of more features than samples is better replaced by its principal components.
    const bool either_will_do = question.measure == Measure::procrustes;
    const Index first = question.measure == Measure::regression_r2 ? widths[j] : widths[i];
    const Index size = either_will_do ? std::min(first, widths[j]) : std::max(first, widths[j]);
    if (size >= study.n - 1) return HUGE_VAL;
    cycles += decomposition_cycles(size, size) / 2;
  }
  return cycles;
}

Answer canonical_scores(const Question& question, const Study& study, Team team) {
  return canonical_scores(question, study, pass_for(question, study, team).totals, team);
}

Answer canonical_scores(const Question& question, const Study& study, const Totals& totals, Team team) {
  return Subspaces(question, study, totals, team).scores(team);
}

Analysis analyse(const Question& question, const Study& study, Team team) {
  Pass pass = pass_for(question, study, team);
  Subspaces subspaces(question, study, pass.totals, team);
  Analysis found{.answer = subspaces.context(), .cosines = subspaces.cosines(study.pairs[0], team)};
  found.correlations = subspaces.correlations(found.cosines, team);
  found.weights = std::move(subspaces).weights();
  found.layers = std::move(pass.moments.layers);
  note_outliers(question, study, found.answer, team);
  return found;
}

}  // namespace layersim::direct
