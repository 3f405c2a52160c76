#include "summaries/forecast.hpp"

#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "plan/routes.hpp"
#include "summaries/estimates.hpp"
#include "summaries/neighbors.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

double features_of(const Shape& shape) { return as_real(std::reduce(shape.widths.begin(), shape.widths.end())); }

Work linear_work(const Shape& shape, Arithmetic rung) {
  const auto [feature_route, sample_route] = route_cycles(shape.n, shape.widths, shape.blocks, rung);
  if (feature_route < sample_route) return {as_real(shape.n) * shape.blocks.terms(shape.widths), feature_route};
  return {as_real(shape.n, shape.n) / 2 * features_of(shape), sample_route};
}

// For one pair of samples in one layer, beside their product.
double kernel_cycles(const AlignmentQuery& query) {
  constexpr double exponential = 2;
  return exponential * as_real(query.bandwidths.values.size());
}

// What a tolerance usually takes, if there is a shortcut.
std::optional<Work> usual_shortcut(const Query& query, const Shape& shape, double allowed) {
  if (const auto* lists = std::get_if<NeighborQuery>(&query.summary); lists != nullptr && lists->degree == 0)
    return search_work(shape, usual_queries(allowed, shape.n));
  const auto* kernels = std::get_if<AlignmentQuery>(&query.summary);
  if (kernels == nullptr || kernels->kind == Kind::precomputed || kernels->kind == Kind::features) return {};
  if (kernels->kind == Kind::linear) {
    const double cycles =
        sketch_cycles(shape.n, shape.widths, usual_sketch_widths(shape.widths, allowed), shape.blocks);
    return Work{cycles / cycles_per_term(Arithmetic::float32), cycles};
  }
  constexpr double usual_deviation = 4;  // of a score from one pair of samples, times the quantile
  const double rounds = std::ceil(square(usual_deviation / allowed) / as_real(shape.n, tile_side / 2));
  const Work round = round_work(*kernels, shape, tile_side);
  return Work{rounds * round.terms, rounds * round.cycles};
}

}  // namespace

Work exact_work(const AlignmentQuery& query, const Shape& shape) {
  const double features = features_of(shape);
  if (query.kind == Kind::features) return {0, as_real(shape.n) * features};
  if (query.kind == Kind::linear) {
    const Index narrowest = std::ranges::min(shape.widths);
    const double sensitivity = query.normalised ? 1 : between_sensitivity;
    const bool tall = shape.n >= narrowest;
    const Arithmetic rung =
        linear_rung(shape.in_double, tall ? shape.n : narrowest, tall ? narrowest : shape.n, sensitivity);
    const Work work = linear_work(shape, rung);
    // A score that needs no norms is spared the layers' own blocks.
    const double share = query.normalised || shape.blocks.divisible() ? 1 : 0.5;
    return {share * work.terms, share * work.cycles};
  }
  const double pairs = as_real(shape.n, shape.n) / 2;
  const double layers = as_real(shape.widths.size());
  if (query.kind == Kind::precomputed) return {0, pairs * layers};
  const Arithmetic rung = distance_rung(shape.in_double || query.ranked, shape.n, std::ranges::max(shape.widths));
  // The distances near the median of so many are too many to collect in the pass that sums the kernel.
  constexpr Index most_rows_in_one_pass = 200'000;
  const double passes = query.kind == Kind::rbf && query.bandwidths.relative && shape.n > most_rows_in_one_pass ? 2 : 1;
  return {passes * pairs * features, passes * route_cycles(shape.n, shape.widths, shape.blocks, rung).sample_route +
                                         pairs * layers * (query.ranked ? cycles_a_rank : kernel_cycles(query))};
}

Work round_work(const AlignmentQuery& query, const Shape& shape, Index side) {
  // To gather, centre and pack a value; to store, count and sum a pair's entry; and to multiply two entries.
  constexpr double value_cycles = 2, entry_cycles = 8, product_cycles = 0.6;
  const double features = features_of(shape);
  const double pairs = as_real(shape.n, side) / 2;
  const double lines = query.kind == Kind::rbf ? 2 * as_real(query.bandwidths.values.size()) : 1;
  const double passes = query.ranked ? 2 : 1;
  const Arithmetic rung = distance_rung(query.ranked, side, std::ranges::max(shape.widths));
  const double a_pair = features * cycles_per_term(rung) + lines * (entry_cycles * as_real(shape.widths.size()) +
                                                                    product_cycles * as_real(shape.blocks.size()));
  return {passes * pairs * features, passes * (pairs * a_pair + value_cycles * as_real(shape.n) * features)};
}

Work search_work(const Shape& shape, Index queries) {
  constexpr double screening_cycles = 1, value_cycles = 4;
  const double pairs = as_real(queries) * (as_real(shape.n) - as_real(queries) / 2);
  Work work{};
  for (const Index width : shape.widths) {
    work.terms += pairs * as_real(width);
    work.cycles += pairs * (as_real(width) * cycles_per_term(screening_rung(shape.n, width)) + screening_cycles) +
                   value_cycles * as_real(shape.n, width);
  }
  return work;
}

Forecast forecast(const Query& query, const Shape& shape, Team team) {
  // A core of about 3 GHz, at the share of its peak that large products reach.
  constexpr double cycles_a_second = 2.5e9;
  const auto seconds = [&](Work work) { return work.cycles / cycles_a_second / team.size(); };
  if (std::holds_alternative<AngleQuery>(query.summary))
    return {0, seconds(exact_work({.kind = Kind::features}, shape))};
  if (std::holds_alternative<ConcordanceQuery>(query.summary)) {
    constexpr double counting_cycles = 100;  // for one pair of samples in one pair of layers
    Work work = exact_work({.kind = Kind::dissimilarity, .ranked = true}, shape);
    work.cycles += counting_cycles * as_real(shape.n, shape.n, shape.blocks.size() - std::ssize(shape.widths)) / 2;
    return {work.terms, seconds(work)};
  }
  const bool of_neighbors = search_of(query).has_value();
  const auto* kernels = std::get_if<AlignmentQuery>(&query.summary);
  const Work exact = kernels != nullptr ? exact_work(*kernels, shape)
                     : of_neighbors     ? search_work(shape, shape.n)
                                        : linear_work(shape, Arithmetic::float64);

  const double usual = of_neighbors ? usual_overlap_tolerance : usual_tolerance;
  const double allowed = query.tolerance ? query.tolerance.allowed : usual;
  const std::optional<Work> shortcut = usual_shortcut(query, shape, allowed);
  if (!shortcut || shortcut->cycles > most_to_spend * exact.cycles) return {exact.terms, seconds(exact)};
  if (query.tolerance) return {shortcut->terms, seconds(*shortcut)};
  return {exact.terms, seconds(exact), allowed, seconds(*shortcut)};
}

}  // namespace layersim
