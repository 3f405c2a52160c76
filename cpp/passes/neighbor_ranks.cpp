#include "passes/neighbor_ranks.hpp"

#include "passes/copies.hpp"
#include "passes/grams.hpp"
#include "plan/ladder.hpp"
#include "reductions/neighbors.hpp"

namespace layersim {

std::vector<std::int32_t> ranks_here(const Layer& layer, const NeighborLists& targets, Call call) {
  const Index n = layer.rows;
  const Layer points = framed_here(by_rows(layer, call), Geometry::euclidean, call.team);
  const Gram gram(points.source, Gram::Mode::packed, {});
  Values squares(targets.indices.size());
  for_each_sample(n, as_real(targets.k) * distance_cycles(layer.columns), call.team, [&](Index i) {
    TiedDistances from(gram, i);
    std::ranges::transform(targets.of(i), &squares[i * targets.k], [&](Index j) { return from.to(j); });
  });
  if (std::ranges::max(squares) == 0 && column_stats(points, call.team).trace() == 0)
    throw Undefined(layer.number, "no_neighbors");

  const auto indices = each_below(n, [](Index i) { return static_cast<std::int32_t>(i); });
  std::vector<std::int32_t> ranks = nearer_here(points, indices, {targets.k, targets.indices, squares}, 0, call);
  for (std::int32_t& rank : ranks) ++rank;
  return ranks;
}

std::vector<std::int32_t> nearer_here(const Layer& framed, std::span<const std::int32_t> indices, Targets targets,
                                      Index split, Call call) {
  const Index n = framed.rows;
  const GramOptions options{.screens = true, .extra_bytes = bytes_a_target * as_real(n, targets.count)};
  constexpr Index least_usual_rank = 4;
  return climb(screening_rung(n, framed.columns, least_usual_rank * targets.count), [&](Arithmetic rung) {
    LocalGrams grams({&framed, 1}, rung, options, call);
    const Progress progress(call.budget, as_real(n, n, framed.columns) / 2, "ranks");
    auto counts =
        count_nearer(grams.gram(0), {.band = grams.band(), .split = split}, indices.data(), targets, call.team);
    if (!counts) throw TooCoarse();
    return std::move(*counts);
  });
}

}  // namespace layersim
