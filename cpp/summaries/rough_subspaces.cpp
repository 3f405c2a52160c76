// Sums of singular values, from products between layers in int16. Each layer is still whitened in float64. Rounding
// adds noise of a known variance to a product of bases, and the cells that it could move too far are done again.
// docs/accuracy.md derives the bounds.
#include "passes/rough_moments.hpp"
#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

using Figure = SubspaceQuery::Figure;

// Of a score. The rest of the promise is for the bases and the decomposition.
constexpr double allowed_error = 4e-6;
// Each is a worst case, and about twice the true one.
constexpr double deviations = 4.5;

bool may_pay(const SubspaceQuery& query, const Comparison& comparison) {
  // With fewer rows or features, the noise seldom averages out far enough.
  constexpr Index fewest_rows = 4096, fewest_features = 128;
  const Reduction& reduction = query.reductions[0];
  const auto suits = [&](const Layer& layer) {
    return layer.in_memory() && layer.columns >= fewest_features && 2 * layer.columns <= comparison.n;
  };
  // A lone pair of whitened layers gives each of its correlations, and other queries may need exact moments anyway.
  return comparison.n >= fewest_rows && query.figure <= Figure::singular_values && reduction == query.reductions[1] &&
         reduction.centred && (!reduction.whitens() || comparison.pairs.size() > 1) && !comparison.in_double &&
         !comparison.shared && comparison.rereadable() && int16_pays() && std::ranges::all_of(comparison.layers, suits);
}

// How much each feature's errors are magnified in the basis, squared.
Values gains_of(const Basis& basis) {
  return each_below(basis.weights.rows, [&](Index j) { return inner(basis.weights[j], basis.weights[j]); });
}

// The variance that rounding would add to a row of a whitened basis, if the rows were all alike.
double usual_variance(const Basis& basis) {
  return inner(gains_of(basis), basis.columns.squares) * as_real(block_depth) / as_real(basis.layer.rows) /
         square(2 * int16_length());
}

}  // namespace

// What the rounding of one layer adds to the product of its basis and another.
class Subspaces::Noise {
 public:
  Noise(const Basis& basis, Values variances)
      : basis_(&basis), gains_(gains_of(basis)), variances_(std::move(variances)) {
    for (std::size_t j = 0; j < variances_.size(); ++j)
      light_trace_ += variances_[j] > 0 ? basis.columns.squares[j] : 0;
  }

  // The most that it and its partner's can move the cell's score. `cross` is the product of the layers.
  [[nodiscard]] double error(const Noise& partner, const View& cross, const BasisProduct& cell, Figure figure) const {
    const std::array spectra{spectrum(partner), partner.spectrum(*this)};
    // A layer that meets itself has the same errors on both sides.
    const double deviation =
        std::sqrt((this == &partner ? 2 : 1) * (std::ranges::max(spectra[0]) + std::ranges::max(spectra[1])) +
                  float_variance(partner, cross, cell.n));
    if (figure == Figure::squared_norm)
      return (2 * deviations * deviation + total(spectra[0]) + total(spectra[1])) / as_real(cell.count);
    const double bias = nuclear_bias(cell.values, spectra[0]) + nuclear_bias(cell.values, spectra[1]);
    const double scale =
        gains_.empty() ? std::sqrt(cell.first_trace) * std::sqrt(cell.second_trace) : as_real(cell.count);
    return (deviations * deviation + bias) / scale;
  }

 private:
  // The eigenvalues of the mean of EᵀE or of EEᵀ, whichever are known.
  [[nodiscard]] Values spectrum(const Noise& partner) const {
    if (gains_.empty()) return each(variances_, [&](double variance) { return variance * partner.light_trace_; });
    return each_below(partner.basis_->size(), [all = inner(gains_, variances_)](Index) { return all; });
  }

  // The subtotals of an int16 product are floats. Both bases magnify their rounding, which goes with each entry.
  [[nodiscard]] double float_variance(const Noise& partner, const View& cross, Index n) const {
    constexpr double subtotal_rounding = 1e-7;
    if (gains_.empty()) return 0;
    if (!cross.columns.contiguous(cross.item_size)) return partner.float_variance(*this, transposed(cross), n);
    double sum = 0;
    for (Index i = 0; i < cross.rows.size; ++i) {
      const double* row = row_of(cross, i);
      sum += gains_[i] * std::transform_reduce(partner.gains_.begin(), partner.gains_.end(), row, 0., std::plus(),
                                               [](double gain, double entry) { return gain * entry * entry; });
    }
    return square(subtotal_rounding) * sum * as_real(pass_depth(Arithmetic::int16)) / as_real(n);
  }

  const Basis* basis_;
  Values gains_;  // none, unless the basis is whitened
  Values variances_;
  double light_trace_ = 0;
};

std::optional<Summary> Subspaces::rough_summary(const SubspaceQuery& query, Comparison& comparison, Call call) {
  if (!may_pay(query, comparison)) return {};
  Subspaces self(query, tolerances(false), comparison, call, false);
  const bool whitens = query.reductions[0].whitens();
  const auto is_promising = [&, usual = each(self.bases_, usual_variance)](Pair pair) {
    const Basis& first = self.basis(pair, 0);
    const Basis& second = self.basis(pair, 1);
    const double variance = usual[self.places_[0][pair[0]]] + usual[self.places_[1][pair[1]]];
    return !first.stand_in && !second.stand_in &&
           deviations * std::sqrt(variance) <= allowed_error * as_real(std::min(first.rank, second.rank));
  };
  std::vector<Pair> rough;
  std::vector<Pair> exact;
  for (const Pair pair : comparison.pairs) {
    const bool is_known = whitens && pair[0] == pair[1] && !self.basis(pair, 0).stand_in;
    if (self.defines(pair) && !is_known) (is_promising(pair) ? rough : exact).push_back(pair);
  }
  self.cross_exactly(exact, call);
  if (rough.empty()) return self.summary(query.figure, comparison, call);

  const Crossing crossing = self.crossing_of(rough);
  const Blocks blocks(crossing.links);
  reserve_moments(crossing.layers, blocks, false, call);
  RoughMoments found = [&] {
    const Progress progress(call.budget, as_real(comparison.n) * blocks.terms(widths_of(crossing.layers)), "moments");
    return rough_moments(crossing.layers, blocks, !whitens, call.team);
  }();
  found.rescale(crossing.units);
  self.keep(crossing, std::move(found.moments));
  const auto noise = each_below(std::ssize(crossing.bases),
                                [&](Index i) { return Noise(*crossing.bases[i], std::move(found.variances[i])); });

  Summary summary = self.summary(query.figure, comparison, call);
  std::vector<Index> coarse;  // cells
  for (Index c = 0, k = 0; k < std::ssize(rough); ++c) {
    if (comparison.pairs[c] != rough[k]) continue;
    const auto [i, j] = crossing.links[k];
    const auto& cell = std::get<BasisProduct>(summary.cells[c]);
    if (!(noise[i].error(noise[j], self.cross(rough[k++]), cell, query.figure) <= allowed_error)) coarse.push_back(c);
  }
  if (coarse.empty()) return summary;
  // Exact products take the memory of the rough ones.
  self.later_moments_.clear();
  self.crossed_.clear();
  const Comparison again(comparison.layers, each(coarse, [&](Index c) { return comparison.pairs[c]; }), false);
  self.cross_exactly(again.pairs, call);
  std::vector<Cell> cells = self.summary(query.figure, again, call).cells;
  for (std::size_t k = 0; k < coarse.size(); ++k) summary.cells[coarse[k]] = std::move(cells[k]);
  return summary;
}

}  // namespace layersim
