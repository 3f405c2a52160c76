#include "engine/thin.hpp"

#include "engine/read.hpp"

namespace layersim {
namespace {

constexpr Index most_features = 8, patch_rows = 512, patches_a_check = 64;
constexpr Index lines = most_features + 1;  // of each operand: its columns, then its rows' squared lengths

void tally_column(const double* column, Index count, Index j, Tally& tally, double* row_squares) {
  Vec<double> sums[2] = {};
  Vec<double> peaks[2] = {};
  for (Index k = 0; k < count; k += Index{2} * width<double>) {
    unrolled<2>([&](Index half) {
      const Vec<double> v = load<double>(column + k + half * width<double>);
      sums[half] += v;
      peaks[half] = larger(peaks[half], magnitude(v));
      deposit(row_squares + k + half * width<double>, v * v, j > 0);
    });
  }
  tally.sums[j] += sum(sums[0] + sums[1]);
  tally.squares[j] += dot(column, column, count);
  tally.peaks[j] = std::max(tally.peaks[j], greatest(larger(peaks[0], peaks[1])));
}

}  // namespace

bool are_thin(std::span<const Operand> operands) {
  return std::ranges::all_of(operands, [](const Operand& operand) {
    return operand.axis == Lanes::features && operand.lanes.size() <= most_features;
  });
}

std::vector<Tally> accumulate_thin(std::span<const Operand> operands, std::span<Block> blocks, Range depth, Team team) {
  const Buffer<double> values(std::ssize(operands) * lines * patch_rows);
  const auto line = [&](Index operand, Index j) { return &values[(operand * lines + j) * patch_rows]; };
  std::vector<Tally> tallies(operands.size(), Tally(most_features));
  for (const Block& block : blocks) std::fill_n(block.totals.row(0), padding * block.totals.stride, 0.);

  for_each_piece(depth, patch_rows, [&](Range rows) {
    if ((rows.begin - depth.begin) % (patches_a_check * patch_rows) == 0) team.check();
    const Index count = padded(rows.size());
    for (Index i = 0; i < std::ssize(operands); ++i) {
      read(*operands[i].source, Lanes::samples, rows, operands[i].lanes,
           Target<double>::row_major(line(i, 0), patch_rows));
      for (Index j = 0; j < operands[i].lanes.size(); ++j) {
        std::fill(line(i, j) + rows.size(), line(i, j) + count, 0.);
        tally_column(line(i, j), count, j, tallies[i], line(i, most_features));
      }
      tallies[i].quartic += dot(line(i, most_features), line(i, most_features), count);
    }
    for (Block& block : blocks) {
      for (Index r = 0; r < block.totals.rows; ++r) {
        for (Index c = block.symmetric() ? r : 0; c < block.totals.columns; ++c) {
          block.totals.row(r)[c] += dot(line(block.left, r), line(block.right, c), count);
        }
      }
      for (const Index side : {0, 1}) {
        const Index own = block.operand(side);
        for (Index j = 0; j < operands[own].lanes.size() && !block.cubics[side].empty(); ++j) {
          block.cubics[side][j] += dot(line(own, j), line(block.operand(1 - side), most_features), count);
        }
      }
      block.row_squares_product += dot(line(block.left, most_features), line(block.right, most_features), count);
    }
  });
  return tallies;
}

}  // namespace layersim
