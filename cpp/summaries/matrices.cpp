#include "summaries/matrices.hpp"

#include <numbers>

#include "plan/routes.hpp"
#include "summaries/alignments.hpp"

#include "plan/guards.hpp"
#include "solve/symmetric.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

Matrix whole(Kernel kernel, Layers layers, Call call) {
  return call.passes.grams(layers, Arithmetic::float64, {}, call)->matrix(std::move(kernel), 0, call);
}

// Makes a matrix contiguous in its own memory, and multiplies entry (i, j) by factor · 2^(rows[i] + columns[j]).
void compact(Matrix& matrix, double factor, std::span<const int> rows, std::span<const int> columns, const char* what) {
  constexpr int safe_exponent = 500;
  const auto uniform = [](std::span<const int> all) { return std::ranges::count(all, all[0]) == std::ssize(all); };
  const bool plain = uniform(rows) && uniform(columns) && std::abs(rows[0] + columns[0]) < safe_exponent;
  if (plain) factor = std::ldexp(factor, rows[0] + columns[0]);
  const Index stride = std::exchange(matrix.stride, matrix.columns);
  if (plain && factor == 1 && stride == matrix.columns) return;
  for (Index i = 0; i < matrix.rows; ++i) {
    const double* from = matrix.row(0) + i * stride;
    double* to = matrix.row(i);
    for (Index j = 0; j < matrix.columns; ++j) to[j] = from[j] * factor;
    for (Index j = 0; j < matrix.columns && !plain; ++j) {
      to[j] = std::ldexp(to[j], rows[i] + columns[j]);
      if (std::isinf(to[j]))
        throw std::range_error(std::string(what) + " is too large for float64: scale the data down");
    }
  }
}

}  // namespace

GaussianMatrix::GaussianMatrix(const Layer& layer, const Bandwidths& bandwidths, bool debiased, Call call) {
  // Holding the products of a wide layer beside the result saves making them again once the median is known.
  constexpr Index wide = 256;
  const bool searches = bandwidths.relative || debiased;
  const double bytes = double_bytes * as_real(layer.rows, layer.rows);
  const bool roomy = searches && layer.columns > wide && call.budget.fits(8 * bytes);
  const Layer resident = call.passes.resident(layer);
  const Layer points = framed(resident, Geometry::euclidean, call);
  grams_ = call.passes.grams({&points, 1}, Arithmetic::float64, {.revisited = searches, .room = roomy ? 2 * bytes : 0},
                             call);

  if (searches) {
    // Passes that multiply again had better be few, which takes rows in random order.
    std::unique_ptr<Grams> shuffled;
    if (grams_->cycles_a_pass > 1 && shuffling_pays(layer.rows, 0)) {
      const Layer reordered = framed(resident.take(fixed_shuffle(layer.rows)), Geometry::euclidean, call);
      shuffled = call.passes.grams({&reordered, 1}, Arithmetic::float64, {}, call);
    }
    Grams& searched = shuffled ? *shuffled : *grams_;
    std::vector<MedianSearch> search = MedianSearch::start(searched, call);
    MedianSearch::finish(search, searched, call);
    median_ = search[0].estimate;
    floor_ = debiased ? search[0].least : 0;
    if (bandwidths.relative) require_scale(layer, median_, searched.squares(0));
  }
  rate_ = gaussian_rate(bandwidths.values[0], bandwidths.relative, median_, points.exponent());
}

KernelMatrix GaussianMatrix::at(double stretch, double offset, Call call) const {
  const double rate = rate_ / stretch;
  const Kernel kernel{.kind = Kernel::Kind::gaussian, .rate = rate, .floor = floor_, .offsets = {offset}};
  KernelMatrix result{grams_->matrix(kernel, 1 / rate, call), -rate * floor_ * std::numbers::log2e};
  for (Index i = 0; i < grams_->n; ++i) result.values(i, i) = 1 - offset;
  return result;
}

Matrix GaussianMatrix::squared_distances(Call call) const {
  return grams_->matrix({Kernel::Kind::squared_distance}, 0, call);
}

KernelMatrix kernel_matrix(const AlignmentQuery& query, const Layer& layer, const Layer* gradient, Index side,
                           Call call) {
  if (query.kind == Kind::dissimilarity) {
    const Matrix above = dissimilarities(layer, query.geometry[side], query.ranked, call);
    Matrix values = Matrix::contiguous(layer.rows, layer.rows);
    const double* next = above.row(0);
    for (Index i = 0; i < values.rows; next += values.rows - ++i) {
      values(i, i) = 0;
      std::copy_n(next, values.rows - i - 1, values.row(i) + i + 1);
    }
    fill_lower_triangle(values.row(0), values.rows, call.team);
    return {std::move(values)};
  }
  if (query.kind == Kind::gradient) {
    const Layer both[] = {framed(layer, Geometry::uncentred, call), framed(*gradient, Geometry::uncentred, call)};
    return {whole({Kernel::Kind::product, 0, 1}, both, call), 2. * (both[0].exponent() + both[1].exponent())};
  }
  const Layer points =
      framed(layer, query.kind == Kind::precomputed ? Geometry::precomputed : Geometry::euclidean, call);
  return {whole({query.kind == Kind::distance ? Kernel::Kind::distance : Kernel::Kind::linear}, {&points, 1}, call),
          (query.kind == Kind::linear ? 2. : 1.) * points.exponent()};
}

Matrix gram_matrix(const Layer& layer, const Bandwidths& bandwidths, bool centred, Call call) {
  call.budget.reserve(double_bytes * as_real(layer.rows, layer.rows), {"gram", layer.rows});
  if (!bandwidths.values.empty()) {
    Matrix values = GaussianMatrix(layer, bandwidths, false, call).at(1, centred ? 1 : 0, call).values;
    if (centred) centre_matrix(values.row(0), layer.rows, false, call.team);
    return values;
  }
  const Layer points = framed(layer, centred ? Geometry::euclidean : Geometry::uncentred, call);
  // A few samples have one tile, or little more, which needs no pass around it.
  Matrix values = points.in_memory() && points.rows <= few_samples && points.columns <= pass_depth(Arithmetic::float64)
                      ? product(points.source, points.source, Lanes::samples, call.team)
                      : whole({}, {&points, 1}, call);
  const std::vector<int> exponents(layer.rows, points.exponent());
  compact(values, 1, exponents, exponents, "the Gram matrix");
  return values;
}

Matrix narrowed_rows(const Layer& layer, Call call) {
  if (!layer.in_memory() || needs_double({&layer, 1}, call)) return {};
  const Index n = layer.rows;
  // U-centring ignores the origin, and among so few rows, finding the mean would take as long as the product.
  const Source points = about_first_row(layer.source);
  const Operand samples = Operand::whole(points, Lanes::samples);
  Block block{0, 0, Matrix(n, n)};
  const Tally tally = accumulate({&samples, 1}, {&block, 1}, recipe_for(Arithmetic::float32), call.team)[0];
  if (!tally.finite() || !suits(*points.frame, tally.peaks)) return {};
  mirror(block.totals, {0, n}, {0, n});
  const Matrix products = Matrix::contiguous(n, n);
  for (Index i = 0; i < n; ++i) std::ranges::copy(block.totals[i], products.row(i));
  centre_matrix(products.row(0), n, true, call.team);
  if (!entries_survive_debiasing(tally.squares, layer.columns, squared_norm(view_of(products), call.team))) return {};

  const Spectrum spectrum(std::move(block.totals), call.team);
  // A constant on the diagonal changes no debiased score, and lifts any eigenvalue that rounding took below zero.
  const Values& values = spectrum.values();
  const double lift = std::max(0., -values.back());
  const Matrix vectors = spectrum.all_vectors(call.team);
  Matrix rows = Matrix::contiguous(n, n);
  for (Index k = 0; k < n; ++k) {
    const double length = std::sqrt(values[k] + lift);
    for (Index i = 0; i < n; ++i) rows(i, k) = length * vectors(i, k);
  }
  return rows;
}

Matrix covariance(Layers layers, double divisor, Call call) {
  Moments moments =
      totals_of({RowPass::Kind::exact, Blocks({{0, std::ssize(layers) - 1}})}, layers, false, call).moments;
  compact(moments.products[0], 1 / divisor, moments.layers.front().exponents, moments.layers.back().exponents,
          "the covariance");
  return std::move(moments.products[0]);
}

JointMoments joint_moments(Layers layers, Call call) {
  std::vector<Pair> pairs;
  for (Index i = 0; i < std::ssize(layers); ++i) {
    for (Index j = i; j < std::ssize(layers); ++j) pairs.push_back({i, j});
  }
  Moments moments = totals_of({RowPass::Kind::exact, Blocks(pairs)}, layers, false, call).moments;
  JointMoments joint;
  std::vector<Index> starts;
  for (const ColumnStats& layer : moments.layers) {
    starts.push_back(std::ssize(joint.means));
    joint.exponents.insert(joint.exponents.end(), layer.exponents.begin(), layer.exponents.end());
    for (Index j = 0; j < layer.width(); ++j)
      joint.means.push_back(std::ldexp(layer.shift[j] + layer.offset[j], layer.exponents[j]));
  }
  const Index width = std::ssize(joint.means);
  if (layers.size() == 1) {
    joint.products = std::move(moments.products[0]);
    const std::vector<int> unchanged(width);
    compact(joint.products, 1, unchanged, unchanged, "");
    return joint;
  }
  joint.products = Matrix::contiguous(width, width);
  for (Index b = 0; b < moments.blocks.size(); ++b) {
    const auto [i, j] = moments.blocks[b];
    for (Index r = 0; r < layers[i].columns; ++r)
      std::ranges::copy(moments.products[b][r], &joint.products(starts[i] + r, starts[j]));
  }
  fill_lower_triangle(joint.products.row(0), width, call.team);
  return joint;
}

}  // namespace layersim
