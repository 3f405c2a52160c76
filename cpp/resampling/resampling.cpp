#include "resampling/resampling.hpp"

#include "summaries/alignments.hpp"
#include "summaries/concordances.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

constexpr Pair both{0, 1};

// The one cell of a query that checks nothing.
Cell cell_of(const Query& query, Comparison& comparison, Call call) {
  Summary summary = std::move(summarise(Query{query.summary}, comparison, call)[0]);
  if (!summary.notes.undefined.empty()) throw Undefined(summary.notes.undefined[0]);
  return std::move(summary.cells[0]);
}

// Of these rows of the layers from `first` on, reusing nothing.
Cell afresh(const Query& query, const Comparison& whole, Index first, const std::vector<Index>& rows, Call call) {
  const auto taken = [&](std::vector<Layer> layers) {
    for (Index i = first; i < std::ssize(layers); ++i) layers[i] = layers[i].take(rows);
    return layers;
  };
  Comparison comparison(taken(whole.layers), {both}, call.in_double);
  comparison.gradients = taken(whole.gradients);
  return cell_of(query, comparison, call);
}

std::vector<Index> rows_where(const SampleBlocks& blocks, std::span<const double> kept, bool wanted) {
  std::vector<Index> rows;
  for (Index i = 0; i < std::ssize(blocks.of_row); ++i) {
    if ((kept[blocks.of_row[i]] != 0) == wanted) rows.push_back(i);
  }
  return rows;
}

// The query, if n × n matrices serve it and cost less than the other way would.
const AlignmentQuery* by_kernels(const Query& query, const Comparison& comparison, double cycles_an_entry,
                                 double cycles_otherwise, Call call) {
  const auto* kernels = std::get_if<AlignmentQuery>(&query.summary);
  if (kernels == nullptr || kernels->kind == Kind::features) return nullptr;
  // The input or the ranks may be n × n anyway.
  const bool given =
      kernels->kind == Kind::precomputed || std::ranges::count(kernels->geometry, Geometry::precomputed) > 0;
  if (given || kernels->ranked) return kernels;
  const double features = as_real(comparison.layers[0].columns + comparison.layers[1].columns);
  const double cycles =
      as_real(comparison.n, comparison.n) * (features / 2 * cycles_per_term(Arithmetic::float64) + cycles_an_entry);
  const bool quicker = kernels->kind != Kind::linear || cycles < cycles_otherwise;
  return quicker && call.budget.fits(kernel_bytes(*kernels, comparison.n)) ? kernels : nullptr;
}

// Biased linear kernels: only the block between the layers changes.
Shuffles shuffled_covariance(const Comparison& comparison, Call call) {
  const Blocks own_blocks({{0, 0}, {1, 1}});
  const Alignments own =
      from_moments(totals_of({RowPass::Kind::exact, own_blocks}, comparison.layers, false, call).moments, call.team);
  return one_by_one(comparison.n, [own, &comparison](std::vector<Index> order, Call each) {
    const Layer layers[] = {comparison.layers[0], comparison.layers[1].take(std::move(order))};
    const Alignments between =
        from_moments(each.passes.totals({RowPass::Kind::exact, Blocks({both})}, layers, each).moments, each.team);
    // This pass chose its own units.
    const double log_scale = own.kernels[0].log_scale + own.kernels[1].log_scale;
    const double cross =
        between.products[0] * std::exp2(between.kernels[0].log_scale + between.kernels[1].log_scale - log_scale);
    return Alignment{comparison.n, cross, own.products[0], own.products[1], log_scale, false, std::nan("")};
  });
}

// Each layer is whitened once, and only the product of the bases changes.
Shuffles shuffled_bases(const SubspaceQuery& query, Comparison& comparison, Call call) {
  const auto subspaces = Subspaces::of(query, comparison, call);
  if (!subspaces->defines(both)) throw Undefined(subspaces->notes().undefined[0]);
  const auto spelt_out = [&](Index side) {
    return Layer::owning(std::make_shared<Matrix>(subspaces->basis(both, side).spelt_out(call.team)), side);
  };
  const bool weighted = query.figure == SubspaceQuery::Figure::projection_weights;
  const auto loadings = std::make_shared<const Matrix>(weighted ? subspaces->loadings(0, call) : Matrix());
  return one_by_one(
      comparison.n, [=, first = spelt_out(0), second = spelt_out(1)](std::vector<Index> order, Call each) {
        const Matrix between = product(first.source.view, second.take(std::move(order)).source.view, each.team);
        return subspaces->cell(both, view_of(between), query.figure, *loadings, each.team);
      });
}

// Whether subtraction has left the moments of most rows enough of the digits of those of all.
bool is_sound(const Moments& left, const Moments& all) {
  constexpr double least_left = 1e-3;
  for (const Index i : both) {
    const ColumnStats& ours = left.layers[i];
    const ColumnStats& theirs = all.layers[i];
    for (Index j = 0; j < ours.width(); ++j) {
      if (std::ldexp(ours.squares[j], 2 * (ours.exponents[j] - theirs.exponents[j])) < least_left * theirs.squares[j])
        return false;
    }
    const Index own = all.blocks.place(i, i);
    if (std::ldexp(left.quartics[own], 4 * (ours.exponent - theirs.exponent)) < least_left * all.quartics[own])
      return false;
  }
  return true;
}

// The cell of most rows, from the moments of them all less those of the others, if that settles it.
Cell from_remainder(const Query& query, const Comparison& whole, const Moments& all, const std::vector<Index>& dropped,
                    Call call) {
  const auto layers = each(whole.layers, [&](const Layer& layer) { return layer.take(dropped); });
  Totals left{exact_moments(layers, all.blocks, all.cubics.empty() ? Wanted::blocks : Wanted::cubics, call.team)};
  left.moments.negate();
  left.moments.absorb(all, call.team);
  if (!is_sound(left.moments, all)) return {};

  Comparison comparison = Comparison::of_stream(std::make_shared<Totals>(std::move(left)), {both}, true);
  Summary summary = std::move(summarise(Query{query.summary}, comparison, call)[0]);
  const auto settled = [](double condition) { return condition <= tolerances(false).most_condition(); };
  return std::ranges::all_of(summary.notes.conditions, settled) ? std::move(summary.cells[0]) : Cell();
}

}  // namespace

Values sums_over_kept(const Matrix& by_blocks, const Matrix& kept, Team team) {
  const Matrix half = times(kept, by_blocks, team);
  return each_below(kept.rows, [&](Index r) { return inner(half[r], kept[r]); });
}

Shuffles plan_shuffles(const Query& query, Comparison& comparison, Index count, Call call) {
  constexpr double cycles_an_entry = 0.5, pass_cycles = 2e4;
  const Index n = comparison.n;
  const std::vector<Index> widths = widths_of(comparison.layers);
  const double cross_cycles = as_real(n) * (as_real(widths[0], widths[1]) * cycles_per_term(Arithmetic::float64) +
                                            as_real(widths[0] + widths[1]));
  if (const auto* kernels = by_kernels(query, comparison, as_real(count) * cycles_an_entry,
                                       as_real(count) * (cross_cycles + pass_cycles), call))
    return shuffled_kernels(*kernels, comparison, call);
  if (const auto* lists = std::get_if<NeighborQuery>(&query.summary))
    return shuffled_neighbors(*lists, comparison, call);
  if (const auto* signs = std::get_if<ConcordanceQuery>(&query.summary)) {
    const auto orderings = std::make_shared<const Concordances>(*signs, comparison, call);
    if (!orderings->notes().undefined.empty()) throw Undefined(orderings->notes().undefined[0]);
    return one_by_one(
        n, [orderings](const std::vector<Index>& order, Call each) { return orderings->cell(both, order, each.team); });
  }

  const auto* bases = std::get_if<SubspaceQuery>(&query.summary);
  const double basis_bytes = 3 * double_bytes * as_real(n, std::min(n, widths[0]) + std::min(n, widths[1]));
  if (bases != nullptr && call.budget.fits(basis_bytes)) return shuffled_bases(*bases, comparison, call);

  const auto* kernels = std::get_if<AlignmentQuery>(&query.summary);
  if (kernels != nullptr && kernels->kind == Kind::linear && !kernels->debiased &&
      takes_feature_route(n, widths, comparison.blocks, Arithmetic::float64, call.budget,
                          [](double) { return true; })) {
    return shuffled_covariance(comparison, call);
  }
  return one_by_one(n, [query, &comparison](const std::vector<Index>& order, Call each) {
    return afresh(query, comparison, 1, order, each);
  });
}

Resamples plan_resamples(const Query& query, Comparison& comparison, SampleBlocks blocks, Call call) {
  // Cycles for one entry of a kernel in all of an interval's sums, and for one of the moments in one resample.
  constexpr double kernel_cycles = 60, downdate_cycles = 10, pass_cycles = 5e4, usual_resamples = 160;
  const Index n = comparison.n;
  const double entries = square(as_real(comparison.layers[0].columns + comparison.layers[1].columns));
  const double moment_cycles = 3 * as_real(n) * entries * cycles_per_term(Arithmetic::float64) +
                               usual_resamples * (entries * downdate_cycles + pass_cycles);
  if (const auto* kernels = by_kernels(query, comparison, kernel_cycles, moment_cycles, call))
    return resampled_kernels(*kernels, comparison, std::move(blocks), call);
  if (const auto* lists = std::get_if<NeighborQuery>(&query.summary))
    return resampled_neighbors(*lists, comparison, std::move(blocks), call);

  const auto* kernels = std::get_if<AlignmentQuery>(&query.summary);
  const auto* bases = std::get_if<SubspaceQuery>(&query.summary);
  const auto needs_rows = [&](const Layer& layer) {
    if (is_wide(n, layer.columns)) return true;
    return bases != nullptr && (layer.rounded_as != nullptr || bases->reductions[1].cut.rtol < moment_resolution);
  };
  std::shared_ptr<const Moments> all;
  if ((kernels == nullptr || kernels->kind == Kind::linear) && std::ranges::none_of(comparison.layers, needs_rows) &&
      call.budget.fits(3 * double_bytes * entries)) {
    const Wanted wanted = kernels != nullptr && kernels->debiased ? Wanted::cubics : Wanted::blocks;
    all = std::make_shared<Moments>(exact_moments(comparison.layers, comparison.blocks, wanted, call.team));
  }
  return [query, &comparison, all, blocks = std::move(blocks)](const Matrix& kept, Call each) {
    return each_below(kept.rows, [&](Index r) {
      Cell cell = all ? from_remainder(query, comparison, *all, rows_where(blocks, kept[r], false), each) : Cell();
      if (!std::holds_alternative<std::monostate>(cell)) return cell;
      return afresh(query, comparison, 0, rows_where(blocks, kept[r], true), each);
    });
  };
}

}  // namespace layersim
