#include "direct/stream.hpp"

#include <numeric>

#include "direct/canonical.hpp"

namespace layersim::direct {

bool stream_is_small(const Question& question, const Study& study, std::span<const Index> widths) {
  const bool served = question.is_canonical() || (question.is_linear() && !question.debiased);
  if (!served || study.n < 4 || study.pairs.size() > most_pairs) return false;
  double cycles = question.is_canonical() ? decompositions_cycles(question, study, widths) : 0;
  for (const Index width : widths) cycles += static_cast<double>(width * width);
  return cycles < affordable_cycles(std::ssize(widths));
}

Answer stream_scores(const Question& question, const Study& study, std::vector<View> blocks,
                     std::span<const StreamLayer> layers, double most_condition, Team team) {
  Alignment linear{Blocks(study.pairs)};
  linear.products = each(blocks, [&](const View& block) { return squared_norm(block, team); });
  for (Index i = 0; i < std::ssize(layers); ++i) {
    const View& own = blocks[linear.blocks.place(i, i)];
    double trace = 0;
    for (Index j = 0; j < own.rows.size; ++j) trace += row_of(own, j)[j];
    linear.layers.push_back({trace, layers[i].quartic, 2. * layers[i].exponent});
  }
  if (question.is_linear()) return score(question, study, linear);
  return canonical_scores(question, study, {std::move(linear), std::move(blocks), most_condition}, team);
}

bool inbox_is_small(const Question& question, const Study& study) {
  // Every call reads the rows again, so they must be few: too few for a drain to try int16, but not so few that it
  // would hold them as they are.
  const std::vector<Index> widths = each(study.layers, [](const Source& layer) { return layer.columns(); });
  return study.n > 8 && study.n * std::reduce(widths.begin(), widths.end()) <= 50'000 &&
         std::ranges::max(widths) <= 512 && stream_is_small(question, study, widths);
}

Answer inbox_scores(const Question& question, const Study& study, Arithmetic arithmetic, bool rough,
                    double most_condition, Team team) {
  const Moments found = moments({study.layers.begin(), study.layers.end()}, Blocks(study.pairs).list(),
                                recipe_for(arithmetic), rough ? Wanted::blocks : Wanted::cubics, team);
  std::vector<StreamLayer> layers;
  for (const Block& block : found.blocks) {
    if (block.symmetric())
      layers.push_back({found.layers[block.left].source.frame->exponent, block.row_squares_product});
  }
  return stream_scores(question, study, each(found.blocks, [](const Block& block) { return view_of(block.totals); }),
                       layers, most_condition, team);
}

}  // namespace layersim::direct
