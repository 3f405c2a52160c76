// The correlations between two layers' units: from their moments where those are at hand or all are wanted, and
// otherwise a tile at a time, with no p × q array.
#include "plan/ladder.hpp"
#include "plan/routes.hpp"
#include "reductions/matches.hpp"
#include "summaries/comparison.hpp"

namespace layersim {
namespace {

UnitCorrelations cell_of(BestMatches best, const Values& scales) {
  for (std::size_t i = 0; i < scales.size(); ++i) {
    if (scales[i] > 0) continue;
    best.indices[i] = -1;
    best.correlations[i] = 0;
  }
  return {std::move(best.indices), std::move(best.correlations)};
}

// Gives cell(i, j) for each pair in which neither layer is constant.
template <class CellOf>
Summary summary_of(const Comparison& comparison, std::span<const Values> scales, CellOf cell) {
  Summary summary;
  for (Index i = 0; i < comparison.size(); ++i) {
    if (total(scales[i]) == 0) summary.notes.undefined.emplace_back(i, "constant");
  }
  summary.cells = each(comparison.pairs, [&](Pair pair) -> Cell {
    if (!summary.notes.defines(pair[0]) || !summary.notes.defines(pair[1])) return {};
    return cell(pair[0], pair[1]);
  });
  return summary;
}

Summary from_moments(const MatchQuery& query, Comparison& comparison, Call call) {
  const Blocks wanted(comparison.pairs);
  const std::vector<Index> widths = widths_of(comparison.layers);
  const Values entries = each(comparison.pairs, [&](Pair pair) { return as_real(widths[pair[0]], widths[pair[1]]); });
  // An assignment copies the matrix that it is given.
  const double copies = std::ranges::max(entries) + (query.whole ? total(entries) : 0);
  call.budget.reserve(double_bytes * (wanted.entries(widths) + copies), {"covariance", std::ranges::max(widths)},
                      comparison.rereadable() && comparison.pairs.size() > 1);
  const auto moments = comparison.moments(wanted, call);
  const auto scales = each(moments->layers, [](const ColumnStats& layer) { return inverse_lengths(layer.squares); });
  return summary_of(comparison, scales, [&](Index i, Index j) {
    Matrix all = shifted_block(moments->block(i, j), std::vector<int>(widths[i]), std::vector<int>(widths[j]));
    to_correlations(all, scales[i].data(), scales[j].data(), call.team);
    if (query.whole) return UnitCorrelations{.all = std::move(all)};
    BestMatches best(widths[i]);
    best.offer(all, 0, 0);
    return cell_of(std::move(best), scales[i]);
  });
}

BestMatches best_matches(Units first, Units second, Index side, Team team) {
  const Index p = first.source.columns();
  const Index q = second.source.columns();
  const auto even_side = [side](Index count) { return padded(divide_up(count, divide_up(count, side))); };
  BestMatches best(p);
  Arithmetic screen = matching_rung(first.source.rows(), std::min(p, q));
  for_each_piece({0, p}, even_side(p), [&](Range units) {
    for_each_piece({0, q}, even_side(q), [&](Range partners) {
      screen = climb(screen, [&](Arithmetic rung) {
        insist(rung, offer_tile(first, second, {units, partners}, rung, best, team));
        return rung;
      });
    });
  });
  return best;
}

Summary from_tiles(const Comparison& comparison, Call call) {
  // Larger tiles save little packing. A tile of totals is held beside about as much of packed rows.
  constexpr double usual_bytes = 160 * mebibyte, bytes_an_entry = 2 * double_bytes;
  const auto side =
      std::max<Index>(tile_side, std::lround(std::sqrt(call.budget.buffer(usual_bytes) / bytes_an_entry)));
  const auto layers = each(comparison.layers, [&](const Layer& layer) {
    return framed_here(call.passes.gathered(layer), Geometry::euclidean, call.team);
  });
  const auto scales = each(layers, [&](const Layer& x) { return inverse_lengths(column_stats(x, call.team).squares); });
  return summary_of(comparison, scales, [&](Index i, Index j) {
    return cell_of(best_matches({layers[i].source, scales[i]}, {layers[j].source, scales[j]}, side, call.team),
                   scales[i]);
  });
}

}  // namespace

std::vector<Summary> summarise(const MatchQuery& query, Comparison& comparison, Call call) {
  // Moments take one pass wherever the rows are, which suits layers that are narrow or not in memory.
  constexpr double few_entries = 128 * 128;
  const double entries = Blocks(comparison.pairs).entries(widths_of(comparison.layers));
  const double bytes = 3 * double_bytes * entries;
  const bool one_pass = all_in_memory(comparison.layers) ? entries < few_entries * as_real(comparison.pairs.size())
                                                         : call.passes.can_merge(double_bytes * entries);
  const bool by_moments =
      query.whole || !comparison.rereadable() || comparison.kept_moments || (one_pass && call.budget.fits(bytes));
  return only(by_moments ? from_moments(query, comparison, call) : from_tiles(comparison, call));
}

}  // namespace layersim
