// The mean angle between each sample's rows in two layers, and the mean of its cosine.
#include "summaries/comparison.hpp"

namespace layersim {

std::vector<Summary> summarise(const AngleQuery& /*query*/, Comparison& comparison, Call call) {
  for (const auto [i, j] : comparison.pairs) {
    if (comparison.layers[i].columns != comparison.layers[j].columns)
      throw std::invalid_argument("the layers differ in width");
  }
  const Blocks& blocks = comparison.blocks;
  if (comparison.rereadable() && comparison.kept_angles.n == 0)
    comparison.kept_angles = call.passes.totals({RowPass::Kind::angles, blocks}, comparison.layers, call).angles;
  const AngleSums& sums = comparison.rereadable() ? comparison.kept_angles : comparison.totals->angles;
  if (sums.n != comparison.n) {
    throw std::invalid_argument(
        "some of this stream's rows were saved by an earlier release, which kept no angles between rows: feed the "
        "batches to a new stream");
  }

  Summary summary;
  for (Index i = 0; i < comparison.size(); ++i) {
    if (sums.zero_rows[i] > 0) summary.notes.undefined.emplace_back(i, "zero_rows", sums.zero_rows[i], sums.n);
  }
  summary.cells = each(comparison.pairs, [&](Pair pair) -> Cell {
    if (!summary.notes.defines(pair[0]) || !summary.notes.defines(pair[1])) return {};
    const Index block = blocks.place(pair[0], pair[1]);
    return RowAngles{sums.n, sums.cosines[block], sums.angles[block]};
  });
  return only(std::move(summary));
}

}  // namespace layersim
