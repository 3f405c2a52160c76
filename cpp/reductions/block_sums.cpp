#include "reductions/block_sums.hpp"

#include <numeric>

#include "engine/framing.hpp"
#include "engine/thin.hpp"
#include "kernels/mix.hpp"
#include "reductions/elementwise.hpp"

namespace layersim {
namespace {

constexpr Index rows_a_task = 64;

template <class Framing>
void reframe(std::vector<Source>& sources, Index layer, Framing framing, Team team) {
  try {
    sources[layer] = framing(sources[layer], team);
  } catch (BadValue& error) {
    error.layer = layer;
    throw;
  }
}

// Correcting the centre afterwards subtracts n·offset² from the squares, which must not cancel many digits.
bool centre_was_close(const Tally& tally, double n) {
  // A column may lose about one digit, and the layer as a whole next to nothing.
  constexpr double most_of_a_column = 0.95, most_of_the_layer = 0.05;
  double removed = 0;
  double total = 0;
  bool close = true;
  for (std::size_t j = 0; j < tally.sums.size(); ++j) {
    const double part = tally.sums[j] * tally.sums[j] / n;
    removed += part;
    total += tally.squares[j];
    close &= part <= most_of_a_column * tally.squares[j];
  }
  return close && removed <= most_of_the_layer * total;
}

// Subtracts n·u vᵀ from one cell of a block, and returns the cell's squared norm. It stores the result only to `Keep`
// it, and reads only the upper triangle of a `Symmetric` cell.
template <bool Keep, bool Symmetric>
double correct_cell(const Matrix& totals, Range rows, Range columns, const double* u, const double* v, double n) {
  constexpr Index lanes = width<double>;
  Vec<double> squares[2] = {};
  for (Index r = rows.begin; r < padded(rows.end); ++r) {
    double* const row = totals.row(r);
    const double own = u[r];
    for (Index c = Symmetric ? r / (2 * lanes) * (2 * lanes) : columns.begin; c < padded(columns.end); c += 2 * lanes) {
      unrolled<2>([&](Index half) {
        const Index at = c + half * lanes;
        Vec<double> value = load<double>(row + at) - n * (own * load<double>(v + at));
        if constexpr (Keep) store(row + at, value);
        const Vec<double> beyond = iota<double>() + static_cast<double>(at - r);
        if (Symmetric && c <= r) value = beyond > 0 ? value : (beyond == 0 ? value * std::sqrt(0.5) : Vec<double>{});
        squares[half] += value * value;
      });
    }
  }
  return (Symmetric ? 2 : 1) * sum(squares[0] + squares[1]);
}

// Brings the totals back from the packed basis and the frame's centre, a cell at a time while it is in cache.
void finish(BlockSums& result, bool mixed, bool keep_blocks, double n, Team team) {
  // A norm does not see the rotation, so it is enough to rotate the offsets likewise.
  std::vector<std::vector<double>> rotated;
  for (const LayerSums& layer : mixed && !keep_blocks ? result.layers : std::span<LayerSums>()) {
    double* offset = rotated.emplace_back(layer.offset).data();
    for_each_group(std::ssize(layer.offset),
                   [&](Index c, auto group) { mix<group, false>(offset + c, width<double>); });
  }
  const auto offset = [&](Index i) { return rotated.empty() ? result.layers[i].offset.data() : rotated[i].data(); };

  struct Band {
    Index block;
    Range rows;
    double norm = 0;
  };
  std::vector<Band> bands;
  double entries = 0;
  for (Index b = 0; b < std::ssize(result.blocks); ++b) {
    const Matrix& totals = result.blocks[b].totals;
    for_each_piece({0, totals.rows}, wide_group, [&](Range rows) { bands.push_back({b, rows}); });
    entries += static_cast<double>(totals.rows * totals.columns);
  }

  team.sized_for(entries).for_each(std::ssize(bands), [&](Index task) {
    Band& band = bands[task];
    const Block& block = result.blocks[band.block];
    const Matrix& totals = block.totals;
    const Range rows = band.rows;
    for_each_piece({block.symmetric() ? rows.begin : 0, totals.columns}, wide_group, [&](Range columns) {
      const bool diagonal = block.symmetric() && rows == columns;
      if (diagonal && keep_blocks) mirror(totals, rows, columns);
      if (mixed && keep_blocks) {
        unmix(totals.row(rows.begin) + columns.begin, totals.stride, padded(rows.size()), padded(columns.size()));
      }
      const auto correct = keep_blocks ? correct_cell<true, false>
                           : diagonal  ? correct_cell<false, true>
                                       : correct_cell<false, false>;
      const double norm = correct(totals, rows, columns, offset(block.left), offset(block.right), n);
      band.norm += block.symmetric() && !diagonal ? 2 * norm : norm;
      if (block.symmetric() && keep_blocks) mirror(totals, rows, columns);
    });
  });
  result.norms.resize(result.blocks.size());
  for (const Band& band : bands) result.norms[band.block] += band.norm;
}

// A finished block's cubics and row-squares product are of x̄ + offset. This takes the offsets out.
void centre_cubics(Block& block, const std::vector<LayerSums>& layers, double n) {
  const auto side_of = [&](Index layer, Index columns) {
    return HigherSumGains::Side{std::span(layers[layer].offset).first(columns), layers[layer].trace()};
  };
  const HigherSumGains gains(block.totals,
                             {side_of(block.left, block.totals.rows), side_of(block.right, block.totals.columns)}, n);
  for (Index side = 0; side < (block.symmetric() ? 1 : 2); ++side) {
    for (std::size_t j = 0; j < gains.cubics[side].size(); ++j) block.cubics[side][j] -= gains.cubics[side][j];
  }
  block.row_squares_product -= gains.quartic({block.cubics[0], block.cubics[block.symmetric() ? 0 : 1]});
}

double squared_length(std::span<const double> values) { return inner(values, values); }

}  // namespace

HigherSumGains::HigherSumGains(const Matrix& block, std::array<Side, 2> sides, double n)
    : cubics{Values(block.rows), Values(block.columns)}, sides_(sides), even_terms_(rough_quartic(sides, n)) {
  // First the block times the other side's move.
  for (Index r = 0; r < block.rows; ++r) {
    cubics[0][r] = inner(block[r], sides[1].move);
    const double weight = sides[0].move[r];
    for (Index c = 0; c < block.columns; ++c) cubics[1][c] += weight * block(r, c);
  }
  even_terms_ += 4 * inner(sides[0].move, cubics[0]);
  for (const Index side : {0, 1}) {
    const double spread = sides[1 - side].trace + n * squared_length(sides[1 - side].move);
    for (std::size_t j = 0; j < cubics[side].size(); ++j)
      cubics[side][j] = 2 * cubics[side][j] + sides[side].move[j] * spread;
  }
}

double HigherSumGains::rough_quartic(std::array<Side, 2> sides, double n) {
  const double lengths[] = {squared_length(sides[0].move), squared_length(sides[1].move)};
  return sides[0].trace * lengths[1] + sides[1].trace * lengths[0] + n * lengths[0] * lengths[1];
}

double HigherSumGains::quartic(std::array<std::span<const double>, 2> centred_cubics) const {
  return even_terms_ + 2 * (inner(sides_[0].move, centred_cubics[0]) + inner(sides_[1].move, centred_cubics[1]));
}

BlockSums block_sums(std::vector<Source> sources, std::span<const Pair> pairs, Recipe recipe, Wanted wanted,
                     Team team) {
  const auto n = static_cast<double>(sources[0].rows());
  BlockSums result;
  std::vector<Operand> operands;
  std::vector<bool> rough;
  operands.reserve(sources.size());
  // Correcting the cubics reads the totals again, which must be much less than finding the exact mean reads.
  constexpr Index least_ratio = 32;
  const auto wide = [&](const Source& source) {
    return least_ratio * std::ssize(sources) * source.columns() > source.rows();
  };
  const bool exact =
      wanted == Wanted::cubics && recipe.arithmetic == Arithmetic::float64 && std::ranges::any_of(sources, wide);
  for (Index i = 0; i < std::ssize(sources); ++i) {
    rough.push_back(!sources[i].frame && !exact);
    if (!sources[i].frame) reframe(sources, i, rough[i] ? roughly_centred : finely_centred, team);
    operands.push_back(Operand::whole(sources[i], Lanes::features));
  }
  result.blocks.reserve(pairs.size());
  for (const auto [left, right] : pairs) {
    result.blocks.push_back({left, right, Matrix(sources[left].columns(), sources[right].columns())});
    if (wanted != Wanted::cubics) continue;
    result.blocks.back().cubics[0].resize(padded(sources[left].columns()));
    if (left != right) result.blocks.back().cubics[1].resize(padded(sources[right].columns()));
  }

  std::vector<Tally> tallies;
  for (bool again = true; again;) {
    tallies = accumulate(operands, result.blocks, recipe, team);
    const bool complete = std::ranges::all_of(tallies, &Tally::finite);
    again = false;
    for (Index i = 0; i < std::ssize(sources); ++i) {
      const Tally& tally = tallies[i];
      if (!rough[i] ||
          (tally.finite() && (!complete || (suits(*sources[i].frame, tally.peaks) && centre_was_close(tally, n))))) {
        continue;
      }
      reframe(sources, i, centred, team);
      rough[i] = false;
      again = true;
    }
    if (!complete && !again) throw std::overflow_error("the data changed while it was being read");
  }

  result.layers.reserve(sources.size());
  for (std::size_t i = 0; i < sources.size(); ++i) {
    auto& [sums, squares, peaks, slack, units, quartic] = tallies[i];
    for (std::size_t j = 0; j < sums.size(); ++j) {
      squares[j] = std::max(0., squares[j] - sums[j] * sums[j] / n);
      sums[j] /= n;
    }
    result.layers.push_back({std::move(sources[i]), std::move(sums), std::move(squares), std::move(units), quartic});
  }
  finish(result, recipe.mixed && !are_thin(operands), wanted != Wanted::norms, n, team);
  if (wanted == Wanted::cubics && !exact) {
    for (Block& block : result.blocks) centre_cubics(block, result.layers, n);
  }
  return result;
}

void join_block(double* block, Index stride, const View& other, const double* u, const double* v, Team team) {
  const Range all{0, other.rows.size};
  const Index columns = other.columns.size;
  team.sized_for(static_cast<double>(all.size() * columns)).for_each(all.pieces(rows_a_task), [&](Index task) {
    const Range rows = all.piece(task, rows_a_task);
    for (Index r = rows.begin; r < rows.end; ++r) {
      double* __restrict out = block + r * stride;
      const double* addend = row_of(other, r);
      for (Index c = 0; c < columns; ++c) out[c] += addend[c] + u[r] * v[c];
    }
  });
}

double squared_norm(const View& block, Team team) {
  const Range all{0, block.rows.size};
  const Index whole = block.columns.size / width<double> * width<double>;
  std::vector<double> parts(all.pieces(rows_a_task));
  constexpr double cycles_an_entry = 0.5;
  team.sized_for(cycles_an_entry * static_cast<double>(all.size() * block.columns.size))
      .for_each(std::ssize(parts), [&](Index task) {
        const Range rows = all.piece(task, rows_a_task);
        for (Index r = rows.begin; r < rows.end; ++r) {
          const double* row = row_of(block, r);
          parts[task] += std::inner_product(row + whole, row + block.columns.size, row + whole, dot(row, row, whole));
        }
      });
  return std::reduce(parts.begin(), parts.end());
}

}  // namespace layersim
