#include "engine/accumulate.hpp"

#include <tuple>

#include "engine/panel.hpp"
#include "engine/thin.hpp"
#include "kernels/quantise.hpp"

namespace layersim {
namespace {

struct Tile {
  Block* block;
  Range rows, columns;

  [[nodiscard]] Index area() const {
    const bool diagonal = block->symmetric() && rows.begin == columns.begin;
    return rows.size() * (columns.size() - (diagonal ? rows.size() / 2 : 0));
  }
};

// Cuts the blocks into enough tiles to keep every thread busy, largest first so that the threads finish together.
std::vector<Tile> tiles_of(std::span<Block> blocks, int threads) {
  std::vector<Tile> tiles;
  // A long tile reads its rows from the near cache more times for each fetch.
  for (Index length = 4 * tile_side;; length /= 2) {
    tiles.clear();
    for (Block& block : blocks) {
      for_each_piece({0, block.totals.rows}, std::min(length, tile_side), [&](Range rows) {
        for_each_piece({block.symmetric() ? rows.begin : 0, block.totals.columns}, length,
                       [&](Range columns) { tiles.push_back({&block, rows, columns}); });
      });
    }
    if (threads == 1 || std::ssize(tiles) >= Index{4} * threads || length == tile_side / 4) break;
  }
  if (threads > 1)
    std::ranges::sort(tiles, {},
                      [](const Tile& t) { return std::tuple(-t.area(), t.block, t.rows.begin, t.columns.begin); });
  return tiles;
}

Index total_lanes(std::span<const Operand> operands) {
  Index lanes = 0;
  for (const Operand& operand : operands) lanes += padded(operand.lanes.size());
  return lanes;
}

Index total_entries(std::span<const Block> blocks) {
  Index entries = 0;
  for (const Block& block : blocks) entries += padded(block.totals.rows) * padded(block.totals.columns);
  return entries;
}

Index panel_depth(std::span<const Operand> operands, std::span<const Block> blocks, Arithmetic arithmetic) {
  // Totals too large for the cache get deeper panels, and so fewer trips to memory.
  const Index total_bytes = total_entries(blocks) * Index{sizeof(double)};
  const Index wanted = (total_bytes > Index{32} << 20 ? 2 : 1) * pass_depth(arithmetic);
  // A very wide layer against a narrow one must not take far more to pack than its totals do.
  const Index room = std::max(total_bytes, Index{32} << 20) / (total_lanes(operands) * item_size(arithmetic));
  return room < block_depth ? std::max(room, padding) : std::min(wanted, room / block_depth * block_depth);
}

// Threads pack one panel of every operand together, and then each owns tiles of the totals.
std::vector<Tally> share_tiles(std::span<const Operand> operands, std::span<Block> blocks, Recipe recipe, Range depth,
                               Team team) {
  if (are_thin(operands)) return accumulate_thin(operands, blocks, depth, team);
  const Index capacity = std::min(depth.size(), panel_depth(operands, blocks, recipe.arithmetic));
  const bool by_rows = operands[0].axis == Lanes::features;

  std::vector<Panel> panels;
  std::vector<Tally> tallies;
  panels.reserve(operands.size());
  tallies.reserve(operands.size());
  for (const Operand& operand : operands) {
    recipe.seed = scramble(recipe.seed + 1);
    panels.emplace_back(operand, recipe, capacity);
    tallies.emplace_back(operand.lanes.size());
  }
  const std::vector<Tile> tiles = tiles_of(blocks, team.size());
  const Index row_stride = padded(capacity);
  const Buffer<double> row_squares(by_rows ? std::ssize(operands) * row_stride : 0);
  std::vector<Index> first_patch(panels.size() + 1);

  const auto tally_panels = [&](Index rows) {
    for (Index i = 0; i < std::ssize(panels); ++i) {
      panels[i].add_to(tallies[i]);
      if (!by_rows) continue;
      double* squares = &row_squares[i * row_stride];
      panels[i].row_squares(squares);
      tallies[i].quartic += dot(squares, squares, rows);
    }
    if (!by_rows) return;
    for (Block& block : blocks) {
      block.row_squares_product +=
          dot(&row_squares[block.left * row_stride], &row_squares[block.right * row_stride], rows);
    }
  };

  const Index cubic_tasks = blocks[0].cubics[0].empty() ? 0 : 2 * std::ssize(blocks);
  const auto add_cubics = [&](Block& block, Index side) {
    if (block.cubics[side].empty()) return;
    const Buffer<double> weights(row_stride);
    panels[block.operand(1 - side)].row_squares(weights.data());
    panels[block.operand(side)].add_weighted(weights.data(), block.cubics[side].data());
  };

  for (Index i = 0; i < depth.pieces(capacity) && std::ranges::all_of(tallies, &Tally::finite); ++i) {
    const Range part = depth.piece(i, capacity);
    for (std::size_t p = 0; p < panels.size(); ++p) {
      panels[p].select(part);
      first_patch[p + 1] = first_patch[p] + panels[p].patches();
    }
    team.for_each(first_patch.back(), [&](Index patch) {
      const Index p = std::ranges::upper_bound(first_patch, patch) - first_patch.begin() - 1;
      panels[p].pack(patch - first_patch[p]);
    });
    team.for_each(1 + std::ssize(tiles) + cubic_tasks, [&](Index task) {
      if (task == 0) {
        tally_panels(part.size());
      } else if (const Index extra = task - 1 - std::ssize(tiles); extra >= 0) {
        add_cubics(blocks[extra / 2], extra % 2);
      } else {
        const auto& [block, rows, columns] = tiles[task - 1];
        panels[block->left].multiply(rows, panels[block->right], columns, block->totals.row(rows.begin) + columns.begin,
                                     block->totals.stride, i > 0);
        team.count(tiles[task - 1].area() * part.size());
      }
    });
  }
  return tallies;
}

// Small totals have too few tiles to share. Each task then takes a slab of the depth and totals of its own.
std::vector<Tally> share_depth(std::span<const Operand> operands, std::span<Block> blocks, Recipe recipe, Index slab,
                               Team team) {
  const Range depth{0, operands[0].depth()};
  std::vector<std::vector<Block>> copies(depth.pieces(slab));
  std::vector<std::vector<Tally>> tallies(copies.size());
  for (auto& copy : std::span(copies).subspan(1)) {
    for (const Block& block : blocks) {
      copy.push_back({block.left, block.right, Matrix(block.totals.rows, block.totals.columns), 0, block.cubics});
    }
  }
  team.for_each(std::ssize(copies), [&](Index i) {
    tallies[i] = share_tiles(operands, i > 0 ? copies[i] : blocks, recipe, depth.piece(i, slab), team.alone());
  });

  const std::vector<Tile> tiles = tiles_of(blocks, team.size());
  team.for_each(std::ssize(tiles), [&](Index task) {
    const auto& [block, rows, columns] = tiles[task];
    for (std::size_t i = 1; i < copies.size(); ++i) {
      const Matrix& part = copies[i][block - blocks.data()].totals;
      for (Index r = rows.begin; r < padded(rows.end); ++r) {
        for (Index c = std::max(columns.begin, block->symmetric() ? r : 0); c < padded(columns.end); ++c) {
          block->totals.row(r)[c] += part.row(r)[c];
        }
      }
    }
  });
  for (std::size_t i = 1; i < copies.size(); ++i) {
    for (std::size_t b = 0; b < blocks.size(); ++b) {
      blocks[b].row_squares_product += copies[i][b].row_squares_product;
      for (const Index side : {0, 1}) {
        std::vector<double>& cubics = blocks[b].cubics[side];
        std::ranges::transform(cubics, copies[i][b].cubics[side], cubics.begin(), std::plus());
      }
    }
    for (std::size_t o = 0; o < operands.size(); ++o) tallies[0][o].add(tallies[i][o]);
  }
  return std::move(tallies[0]);
}

}  // namespace

std::vector<Tally> accumulate(std::span<const Operand> operands, std::span<Block> blocks, Recipe recipe, Team team) {
  constexpr Index small_totals = Index{1} << 18;  // entries
  const Index depth = operands[0].depth();
  const Index entries = total_entries(blocks);
  team =
      team.sized_for(static_cast<double>(depth) * (static_cast<double>(entries) * cycles_per_term(recipe.arithmetic) +
                                                   static_cast<double>(total_lanes(operands))));
  recipe = recipe.suited_to(depth, entries / std::max(padding, total_lanes(operands)));
  for (Block& block : blocks) {
    block.row_squares_product = 0;
    for (std::vector<double>& cubics : block.cubics) std::ranges::fill(cubics, 0);
  }

  if (team.size() > 1 && entries <= small_totals && depth >= 2 * block_depth * team.size()) {
    // Several slabs a thread even out their speeds, if each is long enough to pay for its totals.
    const Index slabs = team.size() * std::clamp<Index>(depth / (team.size() * 16 * block_depth), 1, 4);
    // Whole blocks would be too coarse: of 1,030 rows, one thread would get three quarters.
    return share_depth(operands, blocks, recipe, round_up(divide_up(depth, slabs), block_depth / 8), team);
  }
  return share_tiles(operands, blocks, recipe, {0, depth}, team);
}

void mirror(const Matrix& matrix, Range rows, Range columns) {
  constexpr Index n = width<double>;
  for (Index r = rows.begin; r < padded(rows.end); r += n) {
    for (Index c = std::max(r, columns.begin); c < padded(columns.end); c += n) {
      Vec<double> square[n];
      for (Index k = 0; k < n; ++k) square[k] = load<double>(matrix.row(r + k) + c);
      transpose(square);
      for (Index k = 0; k < n; ++k) {
        double* out = matrix.row(c + k) + r;
        store(out, r < c ? square[k] : (iota<double>() < static_cast<double>(k) ? square[k] : load<double>(out)));
      }
    }
  }
}

Matrix product(const View& a, const View& b, Team team) {
  const Source sources[] = {{.view = a}, {.view = b}};
  return product(sources[0], sources[&a == &b ? 0 : 1], Lanes::features, team);
}

Matrix product(const Source& a, const Source& b, Lanes axis, Team team) {
  const bool symmetric = &a == &b;
  const Operand operands[] = {Operand::whole(a, axis), Operand::whole(b, axis)};
  Matrix values = product_of(std::span(operands, symmetric ? 1 : 2), Recipe{}, team).values;
  if (symmetric) mirror(values, operands[0].lanes, operands[0].lanes);
  return values;
}

Product product_of(std::span<const Operand> operands, Recipe recipe, Team team) {
  Block block{0, std::ssize(operands) - 1, Matrix(operands.front().lanes.size(), operands.back().lanes.size())};
  std::vector<Tally> tallies = accumulate(operands, {&block, 1}, recipe, team);
  if (!std::ranges::all_of(tallies, &Tally::finite))
    throw std::overflow_error("a product overflowed, or the data changed while it was being read");
  return {std::move(block.totals), std::move(tallies)};
}

}  // namespace layersim
