#include "summaries/comparison.hpp"

#include <numbers>

#include "passes/held_rows.hpp"
#include "plan/routes.hpp"
#include "summaries/alignments.hpp"
#include "summaries/caveats.hpp"
#include "summaries/concordances.hpp"
#include "summaries/forecast.hpp"
#include "summaries/neighbors.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

// Small calls must not pay for a forecast.
Forecast forecast_if_long(const Query& query, const Comparison& comparison, Team team) {
  double features = 0;
  for (const Layer& layer : comparison.layers) features += as_real(layer.columns);
  if (!comparison.rereadable() || as_real(comparison.n, comparison.n) * features < Progress::long_work) return {};
  std::vector<Index> widths = widths_of(comparison.layers);
  for (const Layer& gradient : comparison.gradients) widths.push_back(gradient.columns);
  return forecast(query, {comparison.n, widths, comparison.blocks, comparison.in_double}, team);
}

}  // namespace

bool serves_sketches(const Query& query) {
  const auto* kernels = std::get_if<AlignmentQuery>(&query.summary);
  return kernels != nullptr && kernels->kind == AlignmentQuery::Kind::linear;
}

Needs needs_of(const Query& query) {
  using Kind = AlignmentQuery::Kind;
  if (std::holds_alternative<PredictionQuery>(query.summary)) return Needs::samples;
  if (const auto* kernels = std::get_if<AlignmentQuery>(&query.summary))
    return kernels->kind == Kind::linear || kernels->kind == Kind::features ? Needs::norms : Needs::samples;
  if (std::holds_alternative<AngleQuery>(query.summary)) return Needs::angles;
  return search_of(query) || std::holds_alternative<ConcordanceQuery>(query.summary) ? Needs::samples : Needs::blocks;
}

Comparison Comparison::of_stream(std::shared_ptr<const Totals> totals, std::vector<Pair> pairs, bool in_double) {
  // A few rows are all held as they came, and can be read again like any others.
  const bool has_rows = totals->moments.n == 0 && totals->held_rows() > 0;
  const auto shape_of = [&](Index i) {
    if (has_rows) return Layer::owning({totals, &totals->held.at(i)}, i);
    if (totals->moments.n == 0) return Layer{.rows = totals->rows(), .number = i, .narrow = !in_double};  // only angles
    return Layer{
        .rows = totals->rows(), .columns = totals->moments.layers[i].width(), .number = i, .narrow = !in_double};
  };
  Comparison comparison(each_below(totals->blocks().list().back()[1] + 1, shape_of), std::move(pairs), in_double);
  if (comparison.blocks.list() != totals->blocks().list()) throw std::invalid_argument("the totals are of other pairs");
  if (!has_rows) comparison.totals = std::move(totals);
  return comparison;
}

std::shared_ptr<const Moments> Comparison::moments(const Blocks& wanted, Call call) {
  if (kept_moments) return kept_moments;
  if (totals && totals->held_rows() == 0) return kept_moments = {totals, &totals->moments};
  if (totals) return kept_moments = std::make_shared<Moments>(with_held_rows_added(*totals, call.team));
  const bool all = shared || wanted.size() == blocks.size();
  const auto result = std::make_shared<const Moments>(
      totals_of({RowPass::Kind::exact, all ? blocks : wanted}, layers, pairs.size() > 1, call).moments);
  return all ? kept_moments = result : result;
}

Comparison Comparison::jittered(std::vector<Pair> some, double size, std::uint64_t seed, Call call) {
  const auto moved = std::make_shared<Moments>(moments(blocks, call)->copy());
  const auto lengths = each(moved->layers, [size](const ColumnStats& layer) {
    // A uniform number from −1 to 1 has a variance of a third.
    return each(layer.squares, [size](double squares) { return std::sqrt(squares * size * std::numbers::sqrt3); });
  });
  for (Index b = 0; b < blocks.size(); ++b) {
    const auto [i, j] = blocks[b];
    const Matrix& block = moved->products[b];
    const std::uint64_t start = scramble(seed * blocks.size() + b + 1);
    for (Index r = 0; r < block.rows; ++r) {
      for (Index c = 0; c < block.columns; ++c) {
        const Index place = i == j && r > c ? c * block.columns + r : r * block.columns + c;
        block(r, c) += uniform(start + place) * (lengths[i][r] * lengths[j][c]);
      }
    }
  }
  Comparison twin(layers, std::move(some), in_double);
  twin.totals = totals;
  twin.noise = noise;
  twin.kept_moments = moved;
  return twin;
}

void Comparison::note_dimension(Index layer, double dimension) {
  dimensions.resize(layers.size());
  dimensions[layer] = dimension;
}

std::vector<Summary> summarise(const Query& query, Comparison& comparison, Call call) {
  if (!comparison.rereadable() && needs_of(query) == Needs::samples)
    throw std::invalid_argument("a stream has no samples");
  if (!comparison.sketches.empty() && !serves_sketches(query)) throw std::invalid_argument("the rows were sketched");
  call.tolerance = query.tolerance;
  if (query.tolerance && query.tolerance.allowed < tolerances(false).score)
    call.in_double = comparison.in_double = true;
  const Progress progress(call.budget, forecast_if_long(query, comparison, call.team), "scores");
  std::vector<Summary> summaries =
      std::visit([&](const auto& each) { return summarise(each, comparison, call); }, query.summary);
  for (Summary& summary : summaries) add_caveats(query, comparison, summary, call);
  return summaries;
}

std::vector<Summary> summarise(const MomentQuery& /*query*/, Comparison& comparison, Call call) {
  const Blocks wanted(comparison.pairs);
  const auto moments = comparison.moments(wanted, call);
  Summary summary;
  // A column's own exponent only keeps its correlations from underflowing.
  const auto to_layer_units = each(moments->layers, [](const ColumnStats& layer) {
    return each(layer.exponents, [&](int exponent) { return exponent - layer.exponent; });
  });
  const auto squares = [&](Index i) {
    return each_below(moments->layers[i].width(),
                      [&](Index j) { return std::ldexp(moments->layers[i].squares[j], 2 * to_layer_units[i][j]); });
  };
  for (Index i = 0; i < comparison.size(); ++i) {
    if (moments->layers[i].trace() == 0) summary.notes.undefined.emplace_back(i, "constant");
  }
  const std::vector<Index> widths = widths_of(comparison.layers);
  call.budget.reserve(double_bytes * (2 * wanted.entries(widths) + moments->blocks.entries(widths)),
                      {"covariance", std::ranges::max(widths)}, comparison.rereadable() && comparison.pairs.size() > 1);
  summary.cells = each(comparison.pairs, [&](Pair pair) -> Cell {
    const auto [i, j] = pair;
    if (!summary.notes.defines(i) || !summary.notes.defines(j)) return {};
    return CrossMoments{comparison.n, shifted_block(moments->block(i, j), to_layer_units[i], to_layer_units[j]),
                        squares(i), squares(j)};
  });
  return only(std::move(summary));
}

void admit(const Query& query, Index n, Pair widths, bool at_least, Call call) {
  if (const auto* bases = std::get_if<SubspaceQuery>(&query.summary)) {
    // Whitening all of a layer gives a score only if it has more rows than features.
    if (at_least && bases->reductions[1].kind == Reduction::Kind::span) n = std::max({n, widths[0], widths[1]});
    reserve_decompositions(std::max(decomposed_size(n, widths[0]), decomposed_size(n, widths[1])), 2, 1, true, call);
  } else if (const auto* lists = std::get_if<NeighborQuery>(&query.summary)) {
    reserve_search(query.tolerance ? usual_queries(query.tolerance.allowed, n) : n, lists->k, call.budget);
  } else if (const auto* links = std::get_if<LinkQuery>(&query.summary)) {
    reserve_search(n, links->k, call.budget);
  } else if (std::holds_alternative<ConcordanceQuery>(query.summary)) {
    reserve_orderings(n, 2, false, call.budget);
  } else if (const auto* kernels = std::get_if<AlignmentQuery>(&query.summary); kernels != nullptr && kernels->ranked) {
    if (!query.tolerance) reserve_ranks(n, 2, false, call.budget);
  }
}

}  // namespace layersim
