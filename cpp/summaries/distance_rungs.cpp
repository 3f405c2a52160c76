// Which arithmetic serves kernels of distances. int16 does if no score can feel its rounding, which a few rows
// foretell.
#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "plan/routes.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

// As they would be on all n rows, if they are of a random m.
Alignments extrapolated(Alignments found, Index m, Index n, bool debiased) {
  constexpr double margin = 1.2;  // for luck, and because the noisiest of many rows is above that of a few
  const double growth = as_real(n) / as_real(m);
  for (Index b = 0; b < found.blocks.size(); ++b) {
    const auto [i, j] = found.blocks[b];
    const double diagonal = debiased ? 0 : found.kernels[i].trace * found.kernels[j].trace / as_real(m);
    found.products[b] = square(growth) * (found.products[b] - diagonal) + growth * diagonal;
  }
  for (Alignments::OfKernel& kernel : found.kernels) kernel.noise *= margin * std::sqrt(growth);
  return found;
}

bool is_quiet(const Alignments& found, Index n, bool rooted) {
  const auto kernel = [&](Index i) { return NoisyKernel{found.kernels[i].noise, found.product(i, i)}; };
  return std::ranges::all_of(found.blocks.list(), [&](Pair pair) {
    return quiet_distances(kernel(pair[0]), kernel(pair[1]), found.product(pair[0], pair[1]), n, rooted);
  });
}

bool seems_quiet(Layers layers, const AlignmentQuery& query, const DistanceAttempt& attempt) {
  constexpr Index pilot_share = 16, fewest_rows = 64;
  const Index n = layers[0].rows;
  std::vector<Index> rows = fixed_shuffle(n);
  rows.resize(std::clamp(n / pilot_share, fewest_rows, tile_side));
  try {
    const auto found = attempt(each(layers, [&](const Layer& x) { return x.take(rows); }), Arithmetic::int16);
    return std::ranges::all_of(found, [&](const Alignments& few) {
      return is_quiet(extrapolated(few, std::ssize(rows), n, query.debiased), n, query.rooted);
    });
  } catch (const TooCoarse&) {
    return false;
  } catch (const Undefined&) {  // which all the rows need not be
    return false;
  }
}

// Whether every rung fits, in its narrowest bands. Otherwise a refusal could name a size that only a few rows need.
bool has_room(Index n, std::span<const Index> widths, Call call) {
  constexpr double band_bytes = 3 * mebibyte, bytes_a_value = 64;  // the second for each sample and each feature
  const double scratch = double_bytes * as_real(tile_side, tile_side, call.team.size());
  return call.budget.fits(as_real(widths.size()) * (band_bytes + scratch + bytes_a_value * as_real(n)) +
                          bytes_a_value * as_real(std::reduce(widths.begin(), widths.end())));
}

}  // namespace

std::vector<Alignments> on_distance_rungs(Layers layers, const Comparison& comparison, const AlignmentQuery& query,
                                          Call call, const DistanceAttempt& attempt) {
  // With narrower layers, the products are too small a part of the time. Fewer samples keep all their distances.
  constexpr double least_width = 192;
  const Index n = comparison.n;
  const std::vector<Index> widths = widths_of(layers);
  const Arithmetic float_rung = distance_rung(comparison.in_double, n, std::ranges::max(widths));
  const bool may_pay = float_rung == Arithmetic::float32 && int16_pays() && query.normalised && n > few_samples &&
                       as_real(std::reduce(widths.begin(), widths.end())) >= least_width * as_real(widths.size()) &&
                       all_in_memory(layers) && has_room(n, widths, call);
  const bool in_int16 = may_pay && seems_quiet(layers, query, attempt);
  return climb(in_int16 ? Arithmetic::int16 : float_rung, [&](Arithmetic rung) {
    std::vector<Alignments> found = attempt(layers, rung);
    for (const Alignments& of_kernel : found) insist(rung, !is_integer(rung) || is_quiet(of_kernel, n, query.rooted));
    return found;
  });
}

}  // namespace layersim
