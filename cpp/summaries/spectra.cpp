#include "summaries/spectra.hpp"

#include "summaries/alignments.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

// Of an eigenvalue of the moments, relative to the largest.
constexpr double eigenvalue_rounding = 8 * double_rounding;

Values roots_of(const Values& squares) {
  return each(squares, [](double value) { return std::sqrt(value); });
}

// About the most that errors of this size in the squares can move the entropy of the values' shares.
double entropy_error(const Values& squares, double noise) {
  const double sum = total(roots_of(squares));
  return total(each(squares, [&](double value) {
    const double most = std::sqrt(value + noise);
    return (most - std::sqrt(value)) / sum * (1 + std::abs(std::log(most / sum)));
  }));
}

}  // namespace

double linear_dimension(const Layer& layer, Call call) {
  Comparison own({layer}, {{0, 0}}, call.in_double);
  const Alignments found = linear_alignments(own, false, false, call);
  if (!(found.products[0] > 0)) throw Undefined(layer.number, "constant");
  return effective_dimension(found.kernels[0].trace, found.products[0]);
}

Values centred_singular_values(const Layer& layer, Call call) {
  constexpr double finest_share = 1e-15;
  reserve_decompositions(decomposed_size(layer.rows, layer.columns), 1, 1, true, call);
  std::optional<Moments> moments;
  if (!is_wide(layer.rows, layer.columns))
    moments = totals_of({RowPass::Kind::exact, Blocks({{0, 0}})}, {&layer, 1}, false, call).moments;
  BasisFinder finder(layer, {Reduction::Kind::components, {finest_share}}, moments ? &*moments : nullptr, 0, true,
                     tolerances(true));
  finder.read(call);

  Values squares = finder.rough_squares(call.team);
  const double noise = eigenvalue_rounding * squares[0];
  for (double& value : squares) value = value > noise ? value : 0;
  if (entropy_error(squares, noise) <= tolerances(needs_double({&layer, 1}, call)).score) return roots_of(squares);
  finder.decompose(call.team);
  return roots_of(finder.read_again(call) ? finder.finish({}, call.team).squares : squares);
}

}  // namespace layersim
