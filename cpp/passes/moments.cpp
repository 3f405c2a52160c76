#include "passes/moments.hpp"

namespace layersim {
namespace {

bool all_equal(std::span<const int> exponents, int value) {
  return std::ranges::all_of(exponents, [value](int each) { return each == value; });
}

// Units, with no statistics, in which both sets of rows fit together.
ColumnStats common_units(const ColumnStats& a, const ColumnStats& b) {
  // How far from 1 the largest range, the least range and the largest value may lie before the units must change.
  constexpr int most_drift = 24, least_range = -200, most_size = 100;
  const Index p = a.width();
  if (all_equal(a.exponents, 0) && all_equal(b.exponents, 0) && a.trace() + b.trace() > 0) {
    // Each part fits its units, and so do both, unless their means lie far apart or only those differ.
    const double far = std::ldexp(1., most_drift);
    const double near = std::ldexp(1., least_range);
    const auto ordinary = [&](double x, double y) {
      return std::abs(x - y) < far && (x == y || std::abs(x - y) >= near);
    };
    if (std::ranges::equal(a.shift, b.shift, ordinary)) return {0, a.exponents};
  }

  Values sizes(p);
  Values ranges(p);
  double least = HUGE_VAL;
  for (Index j = 0; j < p; ++j) {
    sizes[j] = std::max(std::logb(a.shift[j]) + a.exponents[j], std::logb(b.shift[j]) + b.exponents[j]);
    const int top = std::isfinite(sizes[j]) ? static_cast<int>(sizes[j]) : 0;
    const double gap = std::ldexp(a.shift[j], a.exponents[j] - top) - std::ldexp(b.shift[j], b.exponents[j] - top);
    ranges[j] = std::max({std::floor(std::logb(a.squares[j]) / 2) + a.exponents[j],
                          std::floor(std::logb(b.squares[j]) / 2) + b.exponents[j], std::logb(gap) + top});
    if (std::isfinite(ranges[j])) least = std::min(least, ranges[j]);
  }
  // Keeping the old units, where they still fit, saves rescaling the blocks.
  if (all_equal(b.exponents, b.exponent) && std::abs(std::ranges::max(ranges) - b.exponent) < most_drift &&
      least - b.exponent > least_range && std::ranges::max(sizes) - b.exponent < most_size) {
    return {b.exponent, b.exponents};
  }
  Frame frame;
  choose_exponents(ranges, sizes, frame);
  return {frame.exponent, std::move(frame.exponents)};
}

bool has_units(const Moments& moments, std::span<const ColumnStats> units) {
  return std::ranges::equal(moments.layers, units, [](const ColumnStats& a, const ColumnStats& b) {
    return a.exponent == b.exponent && a.exponents == b.exponents;
  });
}

// Adds the quartics and cubics of x̄ + share · gap, for the rows of `part`.
void add_moved(const Moments& part, std::span<const Values> gaps, double share, Moments& sum) {
  const double n = as_real(part.n);
  const auto moves =
      each(gaps, [share](const Values& gap) { return each(gap, [share](double x) { return share * x; }); });
  const auto sides =
      each_below(std::ssize(moves), [&](Index i) { return HigherSumGains::Side{moves[i], part.layers[i].trace()}; });
  for (Index b = 0; b < part.blocks.size(); ++b) {
    const std::array ends{sides[part.blocks[b][0]], sides[part.blocks[b][1]]};
    if (sum.cubics.empty()) {
      sum.quartics[b] += part.quartics[b] + HigherSumGains::rough_quartic(ends, n);
      continue;
    }
    const HigherSumGains gains(part.products[b], ends, n);
    sum.quartics[b] += part.quartics[b] + gains.quartic({part.cubics[b][0], part.cubics[b][1]});
    for (const Index side : {0, 1}) {
      Values& cubics = sum.cubics[b][side];
      cubics.resize(gains.cubics[side].size());
      for (std::size_t k = 0; k < cubics.size(); ++k) cubics[k] += part.cubics[b][side][k] + gains.cubics[side][k];
    }
  }
}

}  // namespace

Moments Moments::of(BlockSums sums, Blocks blocks) {
  Moments result{sums.layers[0].source.rows(), each(sums.layers, ColumnStats::of), std::move(blocks)};
  for (Block& block : sums.blocks) {
    result.products.push_back(std::move(block.totals));
    result.quartics.push_back(block.row_squares_product);
    if (block.cubics[0].empty()) continue;
    if (block.symmetric()) block.cubics[1] = block.cubics[0];
    for (const Index side : {0, 1}) block.cubics[side].resize(result.layers[block.operand(side)].width());
    result.cubics.push_back(std::move(block.cubics));
  }
  return result;
}

Moments Moments::copy() const {
  const auto copied = [](const Matrix& block) {
    Matrix values = Matrix::contiguous(block.rows, block.columns);
    for (Index i = 0; i < block.rows; ++i) std::ranges::copy(block[i], values.row(i));
    return values;
  };
  return {n, layers, blocks, each(products, copied), quartics, cubics};
}

// The update of Chan, Golub and LeVeque (1979), with Pébay's (2008) for the higher sums.
void Moments::absorb(const Moments& other, Team team) {
  if (other.n == 0) return;
  if (n == 0) {
    *this = other.copy();
    return;
  }
  const auto units = each_below(std::ssize(layers), [&](Index i) { return common_units(layers[i], other.layers[i]); });
  rescale(units);
  Moments rescaled;
  if (!has_units(other, units)) (rescaled = other.copy()).rescale(units);
  const Moments& base = rescaled.n == 0 ? other : rescaled;

  const double our_share = as_real(n) / as_real(n + base.n);
  const double weight = our_share * as_real(base.n);
  const std::vector<Values> gaps = each_below(std::ssize(layers), [&](Index i) {
    const ColumnStats& ours = layers[i];
    const ColumnStats& theirs = base.layers[i];
    return each_below(ours.width(),
                      [&](Index j) { return (ours.shift[j] - theirs.shift[j]) + (ours.offset[j] - theirs.offset[j]); });
  });

  Moments higher{.quartics = Values(quartics.size())};
  if (!base.cubics.empty()) higher.cubics.resize(cubics.size());
  add_moved(*this, gaps, as_real(base.n) / as_real(n + base.n), higher);
  add_moved(base, gaps, -our_share, higher);
  quartics = std::move(higher.quartics);
  cubics = std::move(higher.cubics);

  for (Index b = 0; b < blocks.size(); ++b) {
    const Values weighted = each(gaps[blocks[b][0]], [weight](double gap) { return weight * gap; });
    join_block(products[b].row(0), products[b].stride, view_of(base.products[b]), weighted.data(),
               gaps[blocks[b][1]].data(), team);
  }
  for (std::size_t i = 0; i < layers.size(); ++i) {
    ColumnStats& ours = layers[i];
    const ColumnStats& theirs = base.layers[i];
    for (Index j = 0; j < ours.width(); ++j) {
      ours.squares[j] += theirs.squares[j] + weight * square(gaps[i][j]);
      // Knuth's two-sum keeps in the offset what the shift rounds away.
      const double rest = theirs.offset[j] + gaps[i][j] * our_share;
      ours.shift[j] = theirs.shift[j] + rest;
      const double taken = ours.shift[j] - theirs.shift[j];
      ours.offset[j] = (theirs.shift[j] - (ours.shift[j] - taken)) + (rest - taken);
    }
  }
  n += base.n;
}

void Moments::negate() {
  const auto flip = [](std::span<double> values) { std::ranges::transform(values, values.begin(), std::negate()); };
  n = -n;
  flip(quartics);
  for (ColumnStats& layer : layers) flip(layer.squares);
  for (auto& both : cubics) std::ranges::for_each(both, flip);
  for (const Matrix& block : products) {
    for (Index i = 0; i < block.rows; ++i) flip(block[i]);
  }
}

void Moments::rescale(std::span<const ColumnStats> units) {
  if (has_units(*this, units)) return;
  const auto steps = each_below(std::ssize(layers), [&](Index i) { return steps_between(layers[i], units[i]); });
  const auto length_step = [&](Index i) { return 2 * (layers[i].exponent - units[i].exponent); };
  for (Index b = 0; b < blocks.size(); ++b) {
    const Pair ends = blocks[b];
    products[b] = shifted_block(view_of(products[b]), steps[ends[0]], steps[ends[1]]);
    quartics[b] = std::ldexp(quartics[b], length_step(ends[0]) + length_step(ends[1]));
    for (Index side = 0; side < 2 && !cubics.empty(); ++side) {
      Values& values = cubics[b][side];
      for (std::size_t k = 0; k < values.size(); ++k)
        values[k] = std::ldexp(values[k], steps[ends[side]][k] + length_step(ends[1 - side]));
    }
  }
  for (std::size_t i = 0; i < layers.size(); ++i) {
    ColumnStats& layer = layers[i];
    layer.exponent = units[i].exponent;
    layer.exponents = units[i].exponents;
    for (Index j = 0; j < layer.width(); ++j) {
      layer.shift[j] = std::ldexp(layer.shift[j], steps[i][j]);
      layer.offset[j] = std::ldexp(layer.offset[j], steps[i][j]);
      layer.squares[j] = std::ldexp(layer.squares[j], 2 * steps[i][j]);
    }
  }
}

BlockSums sum_blocks(Layers layers, const Blocks& blocks, Recipe recipe, Wanted wanted, Team team) {
  try {
    return block_sums(each(layers, [](const Layer& layer) { return layer.source; }), blocks.list(), recipe, wanted,
                      team);
  } catch (const BadValue& error) {
    throw layers[error.layer].blame(error);
  }
}

Matrix shifted_block(const View& block, std::span<const int> rows, std::span<const int> columns) {
  constexpr int safe_exponent = 500;  // two such powers have a finite product
  const auto safe = [](int exponent) { return std::abs(exponent) < safe_exponent; };
  const auto entry = [&](Index i, Index j) {
    return *reinterpret_cast<const double*>(block.data + i * block.rows.stride + j * block.columns.stride);
  };
  if (!std::ranges::all_of(rows, safe) || !std::ranges::all_of(columns, safe)) {
    return Matrix::of(block.rows.size, block.columns.size,
                      [&](Index i, Index j) { return std::ldexp(entry(i, j), rows[i] + columns[j]); });
  }
  const auto power = [](int exponent) { return std::ldexp(1., exponent); };
  const Values down = each(rows, power);
  const Values across = each(columns, power);
  return Matrix::of(block.rows.size, block.columns.size,
                    [&](Index i, Index j) { return entry(i, j) * (down[i] * across[j]); });
}

std::vector<int> steps_between(const ColumnStats& from, const ColumnStats& to) {
  return each_below(from.width(), [&](Index j) { return from.exponents[j] - to.exponents[j]; });
}

}  // namespace layersim
