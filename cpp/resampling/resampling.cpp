#include "resampling/resampling.hpp"

#include "reductions/permuted.hpp"
#include "summaries/alignments.hpp"
#include "summaries/concordances.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

// Each shortcut was written for the fields and values that are listed here. A query with any other is asked afresh for
// every shuffle or resample, so that a new option of a summary cannot be ignored.

bool is_known(const AlignmentQuery& query) {
  constexpr Kind kinds[] = {Kind::linear,   Kind::rbf,      Kind::precomputed,
                            Kind::distance, Kind::gradient, Kind::dissimilarity};
  return std::ranges::count(kinds, query.kind) > 0 && query == AlignmentQuery{.kind = query.kind,
                                                                              .debiased = query.debiased,
                                                                              .bandwidths = query.bandwidths,
                                                                              .geometry = query.geometry,
                                                                              .ranked = query.ranked,
                                                                              .normalised = query.normalised,
                                                                              .rooted = query.rooted};
}

bool is_known(const SubspaceQuery& query) {
  const auto is_known_basis = [](const Reduction& each) {
    return each.kind <= Reduction::Kind::ridge &&
           each == Reduction{.kind = each.kind, .cut = each.cut, .ridge = each.ridge};
  };
  return std::ranges::all_of(query.reductions, is_known_basis) &&
         query.figure <= SubspaceQuery::Figure::projection_weights &&
         query == SubspaceQuery{.reductions = query.reductions, .figure = query.figure};
}

bool is_known(const NeighborQuery& query) { return query == NeighborQuery{.k = query.k, .geometry = query.geometry}; }

template <class OfSummary>
const OfSummary* known(const Query& query) {
  const auto* asked = std::get_if<OfSummary>(&query.summary);
  return asked != nullptr && is_known(*asked) ? asked : nullptr;
}

// The layers from `first` on have only these rows.
std::vector<Layer> taken(std::vector<Layer> layers, Index first, const std::vector<Index>& rows) {
  for (Index i = first; i < std::ssize(layers); ++i) layers[i] = layers[i].take(rows);
  return layers;
}

// Of these rows of the layers from `first` on, reusing nothing and with no caveats.
std::vector<Cell> afresh(const Query& query, const Comparison& whole, Index first, const std::vector<Index>& rows,
                         Call call) {
  Comparison comparison(taken(whole.layers, first, rows), whole.pairs, call.in_double);
  comparison.gradients = taken(whole.gradients, first, rows);
  Summary summary = std::move(summarise(Query{query.summary}, comparison, call)[0]);
  if (!summary.notes.undefined.empty()) throw Undefined(summary.notes.undefined[0]);
  return std::move(summary.cells);
}

std::vector<Index> rows_where(const SampleBlocks& blocks, std::span<const double> kept, bool wanted) {
  std::vector<Index> rows;
  for (Index i = 0; i < std::ssize(blocks.of_row); ++i) {
    if ((kept[blocks.of_row[i]] != 0) == wanted) rows.push_back(i);
  }
  return rows;
}

double features_of(const Comparison& comparison) {
  return total(each(comparison.layers, [](const Layer& layer) { return as_real(layer.columns); }));
}

// The most that bytes_of(first width, second width) comes to. A way that fits each pair can serve a grid in parts.
template <class BytesOf>
double most_for_a_pair(const Comparison& comparison, BytesOf bytes_of) {
  return std::ranges::max(each(comparison.pairs, [&](Pair pair) {
    return bytes_of(comparison.layers[pair[0]].columns, comparison.layers[pair[1]].columns);
  }));
}

// The query, if n × n matrices serve it and cost less than the other way would.
const AlignmentQuery* by_kernels(const Query& query, const Comparison& comparison, double cycles_an_entry,
                                 double cycles_otherwise, Call call) {
  const auto* kernels = known<AlignmentQuery>(query);
  if (kernels == nullptr) return nullptr;
  // The input or the ranks may be n × n anyway.
  const bool given =
      kernels->kind == Kind::precomputed || std::ranges::count(kernels->geometry, Geometry::precomputed) > 0;
  if (given || kernels->ranked) return kernels;
  const double cycles = as_real(comparison.n, comparison.n) *
                        (features_of(comparison) / 2 * cycles_per_term(Arithmetic::float64) + cycles_an_entry);
  const bool quicker = kernels->kind != Kind::linear || cycles < cycles_otherwise;
  return quicker && call.budget.fits(kernel_bytes(*kernels, comparison.n, 2)) ? kernels : nullptr;
}

// Biased linear kernels: only the blocks between the layers change.
Shuffles shuffled_covariance(const Comparison& comparison, Call call) {
  const auto alignments = [divisible = comparison.pairs.size() > 1](const Blocks& blocks, Layers layers, Call each) {
    return from_moments(totals_of({RowPass::Kind::exact, blocks}, layers, divisible, each).moments, each.team);
  };
  const Blocks own_blocks(each_below(comparison.size(), [](Index i) { return Pair{i, i}; }));
  const Alignments own = alignments(own_blocks, comparison.layers, call);
  return one_by_one(comparison, [=, &comparison](const std::vector<Index>& order, Call now) {
    const Alignments between =
        alignments(Blocks(comparison.pairs), taken(comparison.layers, second_side(comparison), order), now);
    return each(comparison.pairs, [&](Pair pair) -> Cell {
      const auto [i, j] = pair;
      // This pass chose its own units.
      const double log_scale = own.kernels[i].log_scale + own.kernels[j].log_scale;
      const double cross =
          between.product(i, j) * std::exp2(between.kernels[i].log_scale + between.kernels[j].log_scale - log_scale);
      return Alignment{comparison.n, cross, own.product(i, i), own.product(j, j), log_scale, false, std::nan("")};
    });
  });
}

// For a layer's basis, and for what it is made from and multiplied in.
double basis_bytes(Index n, Index width) { return 3 * double_bytes * as_real(n, std::min(n, width)); }

// Each layer is whitened once, and only the products of the bases change.
Shuffles shuffled_bases(const SubspaceQuery& query, Comparison& comparison, Call call) {
  const Index n = comparison.n;
  call.budget.reserve(total(each(comparison.layers, [n](const Layer& layer) { return basis_bytes(n, layer.columns); })),
                      {"decomposition", std::min(n, std::ranges::max(widths_of(comparison.layers)))},
                      comparison.pairs.size() > 1);
  const auto subspaces = Subspaces::of(query, comparison, call);
  if (const Notes notes = subspaces->notes(); !notes.undefined.empty()) throw Undefined(notes.undefined[0]);
  const Index second = second_side(comparison);
  const std::vector<Layer> bases = each_below(comparison.size(), [&](Index i) {
    return Layer::owning(std::make_shared<Matrix>(subspaces->basis({i, i}, i < second ? 0 : 1).spelt_out(call.team)),
                         i);
  });
  const bool weighted = query.figure == SubspaceQuery::Figure::projection_weights;
  const auto loadings = std::make_shared<const std::vector<Matrix>>(
      each_below(second, [&](Index i) { return weighted ? subspaces->loadings(i, call) : Matrix(); }));
  const double cycles =
      subspaces->cycles() + as_real(n, bases[0].columns, bases[second].columns) * cycles_per_term(Arithmetic::float64);
  return one_by_one(comparison, [=, &pairs = comparison.pairs](const std::vector<Index>& order, Call now) {
    const std::vector<Layer> moved = taken(bases, second, order);
    std::vector<Cell> cells(pairs.size());
    now.team.side_by_side(std::ssize(pairs), cycles, [&](Index k, Team team) {
      const Pair pair = pairs[k];
      const Matrix between = product(moved[pair[0]].source.view, moved[pair[1]].source.view, team);
      cells[k] = subspaces->cell(pair, view_of(between), query.figure, (*loadings)[pair[0]], team);
    });
    return cells;
  });
}

// Whether subtraction has left the moments of most rows enough of the digits of those of all.
bool is_sound(const Moments& left, const Moments& all) {
  constexpr double least_left = 1e-3;
  for (Index i = 0; i < std::ssize(all.layers); ++i) {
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

// The cells of most rows, from the moments of them all less those of the others. There are none unless that settles
// every one.
std::vector<Cell> from_remainder(const Query& query, const Comparison& whole, const Moments& all,
                                 const std::vector<Index>& dropped, Call call) {
  const Wanted wanted = all.cubics.empty() ? Wanted::blocks : Wanted::cubics;
  Totals left{exact_moments(taken(whole.layers, 0, dropped), all.blocks, wanted, call.team)};
  left.moments.negate();
  left.moments.absorb(all, call.team);
  if (!is_sound(left.moments, all)) return {};

  Comparison comparison = Comparison::of_stream(std::make_shared<Totals>(std::move(left)), whole.pairs, true);
  Summary summary = std::move(summarise(Query{query.summary}, comparison, call)[0]);
  const auto settled = [](double condition) { return condition <= tolerances(false).most_condition(); };
  if (!summary.notes.undefined.empty() || !std::ranges::all_of(summary.notes.conditions, settled)) return {};
  return std::move(summary.cells);
}

// Some of a comparison's pairs as a comparison of their own, with its share of the moments of all rows, if any.
struct Part {
  std::vector<Index> numbers;  // of its layers in the whole
  Comparison comparison;
  Moments moments;  // they borrow the whole's

  static Part of(const Comparison& whole, const Moments& all, std::span<const Pair> pairs) {
    std::vector<Index> numbers, places(whole.layers.size());
    for (const Blocks blocks = Blocks::with_own(pairs); const auto [i, j] : blocks.list()) {
      if (i != j) continue;
      places[i] = std::ssize(numbers);
      numbers.push_back(i);
    }
    const auto chosen = [&](const std::vector<Layer>& layers, Index first_number) {
      return each(numbers, [&](Index i) {
        Layer layer = layers[i];
        layer.number = first_number + places[i];
        return layer;
      });
    };
    const auto renumbered = [&](Pair pair) { return Pair{places[pair[0]], places[pair[1]]}; };
    Part part{numbers, {chosen(whole.layers, 0), each(pairs, renumbered), whole.in_double}, {.n = all.n}};
    if (!whole.gradients.empty()) part.comparison.gradients = chosen(whole.gradients, std::ssize(numbers));
    if (all.n > 0) part.borrow(all);
    return part;
  }

  void borrow(const Moments& all) {
    moments.layers = each(numbers, [&](Index i) { return all.layers[i]; });
    moments.blocks = comparison.blocks;
    for (const auto [i, j] : moments.blocks.list()) {
      const Index place = all.blocks.place(numbers[i], numbers[j]);
      const Matrix& block = all.products[place];
      Matrix& borrowed = moments.products.emplace_back();
      borrowed.rows = block.rows, borrowed.columns = block.columns, borrowed.stride = block.stride;
      borrowed.values = Buffer<double>::borrowing(block.row(0));
      moments.quartics.push_back(all.quartics[place]);
      if (!all.cubics.empty()) moments.cubics.push_back(all.cubics[place]);
    }
  }

  [[nodiscard]] std::vector<Cell> cells(const Query& query, const SampleBlocks& blocks, std::span<const double> kept,
                                        Call call) const {
    try {
      std::vector<Cell> settled;
      if (moments.n > 0) settled = from_remainder(query, comparison, moments, rows_where(blocks, kept, false), call);
      return settled.empty() ? afresh(query, comparison, 0, rows_where(blocks, kept, true), call) : std::move(settled);
    } catch (Undefined& failure) {
      failure.layer = numbers[failure.layer % std::ssize(numbers)];
      throw;
    }
  }
};

}  // namespace

Values sums_over_kept(const Matrix& by_blocks, const Matrix& kept, Team team) {
  const Matrix half = times(kept, by_blocks, team);
  return each_below(kept.rows, [&](Index r) { return inner(half[r], kept[r]); });
}

Shuffles plan_shuffles(const Query& query, Comparison& comparison, Index count, Call call) {
  constexpr double pass_cycles = 2e4;
  const Index n = comparison.n;
  const std::vector<Index> widths = widths_of(comparison.layers);
  const double cross_cycles =
      as_real(n) *
      (Blocks(comparison.pairs).terms(widths) * cycles_per_term(Arithmetic::float64) + features_of(comparison));
  const double cycles_an_entry = permuted_cycles(comparison.size(), std::ssize(comparison.pairs));
  if (const auto* kernels = by_kernels(query, comparison, as_real(count) * cycles_an_entry,
                                       as_real(count) * (cross_cycles + pass_cycles), call))
    return shuffled_kernels(*kernels, comparison, call);
  if (const auto* lists = known<NeighborQuery>(query)) return shuffled_neighbors(*lists, comparison, call);
  if (const auto* signs = std::get_if<ConcordanceQuery>(&query.summary)) {
    const auto orderings = std::make_shared<const Concordances>(*signs, comparison, call);
    if (!orderings->notes().undefined.empty()) throw Undefined(orderings->notes().undefined[0]);
    return one_by_one(comparison, [orderings, &comparison](const std::vector<Index>& order, Call now) {
      return each(comparison.pairs, [&](Pair pair) -> Cell { return orderings->cell(pair, order, now.team); });
    });
  }

  const auto* bases = known<SubspaceQuery>(query);
  const auto two_bases = [n](Index p, Index q) { return basis_bytes(n, p) + basis_bytes(n, q); };
  if (bases != nullptr && call.budget.fits(most_for_a_pair(comparison, two_bases)))
    return shuffled_bases(*bases, comparison, call);

  const auto* kernels = known<AlignmentQuery>(query);
  if (kernels != nullptr && kernels->kind == Kind::linear && !kernels->debiased &&
      takes_feature_route(n, widths, comparison.blocks, Arithmetic::float64, call.budget,
                          [](double) { return true; })) {
    return shuffled_covariance(comparison, call);
  }
  return one_by_one(comparison, [query, &comparison](const std::vector<Index>& order, Call each) {
    return afresh(query, comparison, second_side(comparison), order, each);
  });
}

Resamples plan_resamples(const Query& query, Comparison& comparison, SampleBlocks blocks, Call call) {
  // Cycles for one entry of a product of kernels in all of an interval's sums, and for one of the moments in one
  // resample. The resamples read each row a few times over, and hold a few sets of moments.
  constexpr double kernel_cycles = 20, downdate_cycles = 13, pass_cycles = 5e4;
  constexpr double usual_resamples = 160, readings = 4, copies = 4;
  const Index n = comparison.n;
  const std::vector<Index> widths = widths_of(comparison.layers);
  const double entries = comparison.blocks.entries(widths);
  const double moment_cycles = readings * as_real(n) * entries * cycles_per_term(Arithmetic::float64) +
                               usual_resamples * (entries * downdate_cycles + pass_cycles);
  if (const auto* kernels =
          by_kernels(query, comparison, kernel_cycles * as_real(comparison.blocks.size()), moment_cycles, call))
    return resampled_kernels(*kernels, comparison, std::move(blocks), call);
  if (const auto* lists = known<NeighborQuery>(query))
    return resampled_neighbors(*lists, comparison, std::move(blocks), call);

  const auto* kernels = known<AlignmentQuery>(query);
  const auto* bases = known<SubspaceQuery>(query);
  const auto needs_rows = [&](const Layer& layer) {
    if (is_wide(n, layer.columns)) return true;
    return bases != nullptr && (layer.rounded_as != nullptr || bases->reductions[1].cut.rtol < moment_resolution);
  };
  const auto three_blocks = [](Index p, Index q) { return copies * double_bytes * as_real(p * p + p * q + q * q); };
  const auto all = std::make_shared<Moments>();
  if ((bases != nullptr || (kernels != nullptr && kernels->kind == Kind::linear)) &&
      std::ranges::none_of(comparison.layers, needs_rows) &&
      call.budget.fits(most_for_a_pair(comparison, three_blocks))) {
    call.budget.reserve(copies * double_bytes * entries, {"covariance", std::ranges::max(widths)},
                        comparison.pairs.size() > 1);
    const Wanted wanted = kernels != nullptr && kernels->debiased ? Wanted::cubics : Wanted::blocks;
    *all = exact_moments(comparison.layers, comparison.blocks, wanted, call.team);
  }
  return [query, &comparison, all, blocks = std::move(blocks)](const Matrix& kept, std::span<const Pair> pairs,
                                                               Call each) {
    const Part part = Part::of(comparison, *all, pairs);
    return joined(kept.rows, [&](Index r) { return part.cells(query, blocks, kept[r], each); });
  };
}

}  // namespace layersim
