#include "passes/sketch.hpp"

#include "passes/copies.hpp"
#include "plan/ladder.hpp"
#include "plan/random.hpp"
#include "solve/orthonormal.hpp"

namespace layersim {
namespace {

// The layer less the sketch's centre, in its units.
Source about_centre(const Layer& layer, const Sketch& sketch) {
  return about(layer.source, sketch.centre, sketch.exponent);
}

// Writes the product of two operands to the first columns of `out`. It gives the first one's sum of squares.
double multiply(Operand left, Operand right, Matrix& out, Arithmetic rung, Team team) {
  const Operand operands[] = {left, right};
  const Index columns = std::exchange(out.columns, right.lanes.size());
  Block block{0, 1, std::move(out)};
  const double squares = total(accumulate(operands, {&block, 1}, recipe_for(rung), team)[0].squares);
  out = std::move(block.totals);
  out.columns = columns;
  return squares;
}

// Xᵀ M if the lanes are features, and X M if they are samples. A few digits are enough to find directions.
Matrix roughly_times(const Source& rows, Lanes axis, const Matrix& matrix, Team team) {
  const Source right{view_of(matrix)};
  const Operand left = Operand::whole(rows, axis);
  Matrix result(left.lanes.size(), matrix.columns);
  multiply(left, Operand::whole(right, Lanes::features), result, Arithmetic::float32, team);
  return result;
}

// Of the columns, which a little noise makes independent whatever the rank of the rows that they came from.
Matrix basis_of(const Matrix& columns, std::uint64_t seed, Team team) {
  constexpr double noise = 1e-5;
  Values lengths = column_squares({view_of(columns)}, team);
  for (double& length : lengths) length = length > 0 ? std::sqrt(length / as_real(columns.rows)) : 1;
  const auto entry = [&](Index i, Index j) {
    return columns(i, j) / lengths[j] + noise * uniform(seed + i * columns.columns + j);
  };
  return orthonormalised(Matrix::of(columns.rows, columns.columns, entry), team);
}

// By subspace iteration from random combinations of the rows (Halko, Martinsson and Tropp 2011).
Matrix leading_directions(const Source& rows, Index count, Index steps, std::uint64_t seed, Team team) {
  const std::uint64_t start = branch(seed, 0);
  Matrix weights = Matrix::of(rows.rows(), count, [&](Index i, Index j) { return uniform(start + i * count + j); });
  for (Index step = 0;; ++step) {
    Matrix basis = basis_of(roughly_times(rows, Lanes::features, weights, team), branch(seed, 1 + step), team);
    if (step == steps) return basis;
    weights = roughly_times(rows, Lanes::samples, basis, team);
  }
}

// In float32, which halves what a stream must keep.
Layer narrowed(const Matrix& matrix, Team team) { return copy_by_rows<float>(view_of(matrix), team); }

// Whether float32 holds the fourth powers of rows whose squares have this sum. Rows of zeros may have underflowed.
bool suits_float32(double squares, Index rows) { return squares > 1e-8 * as_real(rows) && squares < 1e16; }

struct SketchedRows {
  Matrix values;
  bool in_range;  // of float32

  Layer as_layer(Index number, Team team) && {
    Layer layer = in_range ? narrowed(values, team) : Layer::owning(std::make_shared<Matrix>(std::move(values)), 0);
    layer.number = number;
    return layer;
  }
};

SketchedRows sketched_rows(const Layer& layer, const Sketch& sketch, Team team) {
  Matrix rows(layer.rows, sketch.width());
  if (sketch.random > 0 && layer.columns == sketch.features()) {
    const Source centred = about_centre(layer, sketch);
    climb(Arithmetic::float32, [&](Arithmetic rung) {
      const double squares = multiply(Operand::whole(centred, Lanes::samples),
                                      Operand::whole(sketch.directions.source, Lanes::features), rows, rung, team);
      if (!std::isfinite(squares)) layer.require_finite(team);
      insist(rung, suits_float32(squares, layer.rows));
    });
  } else {
    const Matrix values = values_of({.source = sketch.random > 0 ? layer.source : about_centre(layer, sketch)}, team);
    for (Index a = 0; a < layer.rows; ++a) std::ranges::copy(values[a], rows.row(a));
  }
  double squares = 0;
  for (Index a = 0; a < layer.rows; ++a) {
    const std::span leading = rows[a].first(sketch.leading);
    const std::span random = rows[a].subspan(sketch.leading, sketch.random);
    rows(a, sketch.coordinates()) = inner(leading, leading);
    rows(a, sketch.coordinates() + 1) = inner(random, random);
    squares += total(rows[a].last(Sketch::length_columns));
  }
  if (!std::isfinite(squares)) {
    layer.require_finite(team);
    throw Undefined(layer.number, "beyond_sketch");
  }
  return {std::move(rows), squares == 0 || suits_float32(squares, layer.rows)};
}

}  // namespace

void DominantPatterns::add(const Layer& layer, std::uint64_t seed, Team team) {
  constexpr Index most_rows = 8192, combinations = 16;
  if (patterns_.empty())
    patterns_ = Matrix::of(std::min(layer.rows, most_rows), combinations, [](Index, Index) { return 0.; });
  if (layer.rows < patterns_.rows) return;
  const Source rows = framed_here(layer.slice({0, patterns_.rows}), Geometry::euclidean, team).source;
  const auto times_kernel = [&](const Matrix& columns) {
    return product(rows, {transposed(view_of(product(rows, {view_of(columns)}, Lanes::features, team)))},
                   Lanes::samples, team);
  };
  const Matrix once = times_kernel(
      Matrix::of(patterns_.rows, combinations, [&](Index a, Index j) { return normal(seed + a * combinations + j); }));
  // That has the kernel's norm, so a pattern weighs as its share of the squared norm.
  const double norm = squared_norm(view_of(once), team);
  const Matrix twice = times_kernel(once);
  for (Index a = 0; a < patterns_.rows && norm > 0; ++a) {
    for (Index j = 0; j < combinations; ++j) patterns_(a, j) += twice(a, j) / norm;
  }
}

Matrix DominantPatterns::covariances(const Layer& layer, Team team) const {
  if (patterns_.empty() || layer.rows < patterns_.rows) return {};
  const Layer rows = framed_here(layer.slice({0, patterns_.rows}), Geometry::euclidean, team);
  return product(rows.source, {view_of(patterns_)}, Lanes::features, team);
}

Sketch fitted_sketch(const Layer& pilot, Index width, Index steps, std::uint64_t seed, Team team, const Matrix& given) {
  const Index p = pilot.columns;
  const ColumnStats stats = column_stats(framed_here(pilot, Geometry::euclidean, team), team);
  // The units give a typical row a length near 1, so that its squared length is of the same size.
  const double length = std::sqrt(stats.trace() / as_real(pilot.rows));
  Sketch sketch{.leading = p, .exponent = length > 0 ? stats.exponent + std::ilogb(length) : 0};
  sketch.exponent = std::clamp(sketch.exponent, -1000, 1000);
  sketch.centre = each_below(p, [&](Index j) {
    const double mean = std::ldexp(stats.shift[j] + stats.offset[j], stats.exponents[j] - sketch.exponent);
    return pilot.narrow && std::abs(mean) < 0x1p100 ? static_cast<float>(mean) : mean;
  });
  if (!compresses(width, p)) return sketch;

  // A third of the directions is best left to chance, but a variance needs more of them than a few dozen.
  constexpr Index enough_random = 96;
  const Index random = std::max(width / 3, std::min(width / 2, enough_random));
  sketch.leading = std::clamp<Index>(pilot.rows / 2, 1, width - Sketch::length_columns - random);
  sketch.random = width - Sketch::length_columns - sketch.leading;
  constexpr Index given_share = 8;
  const Index own = sketch.leading - std::min(given.columns, sketch.leading / given_share);
  Matrix leading = leading_directions(about_centre(pilot, sketch), own, steps, branch(seed, 0), team);
  if (own < sketch.leading) {
    const auto either = [&](Index i, Index j) { return j < own ? leading(i, j) : given(i, j - own); };
    leading = basis_of(Matrix::of(p, sketch.leading, either), branch(seed, 2), team);
  }
  const std::uint64_t start = branch(seed, 1);
  const auto entry = [&](Index i, Index j) {
    return j < sketch.leading ? leading(i, j) : normal(start + i * width + j);
  };
  sketch.directions = narrowed(orthonormalised(Matrix::of(p, sketch.coordinates(), entry), team), team);
  return sketch;
}

Layer projected(const Layer& layer, const Sketch& sketch, Team team) {
  SketchedRows rows = sketched_rows(layer, sketch, team);
  rows.values.columns = sketch.coordinates();
  return std::move(rows).as_layer(layer.number, team);
}

Moments sketched_moments(Layers layers, std::span<const Sketch> sketches, const Blocks& blocks, Team team) {
  const Index n = layers[0].rows;
  std::vector<Layer> sketched(layers.size());
  std::vector<char> in_range(layers.size());
  const double cycles = as_real(n, layers[0].columns, sketches[0].width()) * cycles_per_term(Arithmetic::float32);
  team.side_by_side(std::ssize(layers), cycles, [&](Index i, Team share) {
    SketchedRows rows = sketched_rows(layers[i], sketches[i], share);
    in_range[i] = rows.in_range ? 1 : 0;
    sketched[i] = std::move(rows).as_layer(layers[i].number, share);
  });
  const Arithmetic rung = float_rung(std::ranges::count(in_range, 0) > 0);
  return Moments::of(sum_blocks(sketched, blocks, recipe_for(rung), Wanted::blocks, team), blocks);
}

}  // namespace layersim
