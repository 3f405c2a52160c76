// The dissimilarities of pairs of samples, centred on their mean, for representational similarity analysis.
#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "plan/routes.hpp"
#include "reductions/ranks.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

bool has_unit_rows(Geometry geometry) { return geometry == Geometry::correlation || geometry == Geometry::cosine; }

// Ranks tie values by their own size, but an entry near 0, such as 1 − r, carries the rounding of a typical one. Adding
// that size puts it in every gap. The upper quartile is typical despite outliers and many zeros.
void add_typical_size(std::span<double> values) {
  Values sizes;
  sizes.reserve(padded(std::ssize(values)));
  for (const double value : values) sizes.push_back(std::abs(value));
  const double lift =
      ranked_values(sizes, divide_up(3 * (std::ssize(values) - 1), 4))[0] - std::min(std::ranges::min(values), 0.);
  for (double& value : values) value += lift;
}

Values rank_products(Layers layers, std::span<const Geometry> geometries, const Blocks& blocks, Call call) {
  const Index n = layers[0].rows;
  reserve_ranks(n, std::ssize(layers), blocks.divisible(), call.budget);
  std::vector<Matrix> ranks(layers.size());
  for_each_layer(layers, cycles_a_rank * as_real(n, n) / 2, call,
                 [&](Index i, Call own) { ranks[i] = dissimilarities(layers[i], geometries[i], true, own); });
  const auto sources = each(ranks, [](const Matrix& row) { return Source{view_of(row)}; });
  return inner_products(sources, blocks.list(), Arithmetic::float64, call.team);
}

Alignments centred_products(Grams& grams, std::span<const Geometry> geometries, const Blocks& blocks, Call call) {
  // The rounding of a dissimilarity: relative to its size, and between rows of unit length.
  constexpr double relative_rounding = 1e-13, unit_rounding = 2e-15;
  const double count = as_real(grams.n, grams.n - 1) / 2;
  KernelJob job{
      .kernels = each_below(grams.size(), [&](Index i) { return Kernel{dissimilarity_kind(geometries[i]), i}; }),
      .pairs = blocks.list()};
  Alignments found{blocks};
  // The second time about the means, if the first cancels.
  for (bool first = true, cancels = true; cancels; first = false) {
    const KernelSums sums = grams.sums(job, call);
    const Values shifts = each_below(grams.size(), [&](Index i) { return total(sums.row_sums[i]) / (2 * count); });
    found.products = each_below(
        blocks.size(), [&](Index b) { return sums.products[b] - count * shifts[blocks[b][0]] * shifts[blocks[b][1]]; });
    cancels = false;
    for (Index i = 0; i < grams.size(); ++i) {
      job.kernels[i].offsets[0] += shifts[i];
      const double raw = sums.products[blocks.place(i, i)];
      cancels = cancels || (first && raw * sum_rounding > tolerances(true).score * found.product(i, i));
    }
  }
  for (Index i = 0; i < grams.size(); ++i) {
    const double mean = job.kernels[i].offsets[0];
    insist(grams.arithmetic, spread_stands_out(mean, count, found.product(i, i)));
    const double least = has_unit_rows(geometries[i]) ? std::ldexp(unit_rounding, -2 * grams.exponents[i]) : 0;
    if (found.product(i, i) <= count * square(relative_rounding * mean + least)) found.clear(i);
  }
  return found;
}

}  // namespace

Kernel::Kind dissimilarity_kind(Geometry geometry) {
  if (geometry == Geometry::precomputed) return Kernel::Kind::linear;
  // Between rows of unit length, 1 less the cosine is half the squared distance. With a mean of zero, it is 1 − r.
  return geometry == Geometry::euclidean ? Kernel::Kind::distance : Kernel::Kind::squared_distance;
}

// Sorting one layer's takes the space of two more.
double rank_bytes(Index n, Index layers) { return double_bytes * as_real(n, n, layers + 2) / 2; }

void reserve_ranks(Index n, Index layers, bool divisible, Budget& budget) {
  budget.reserve(rank_bytes(n, layers), {"ranks", n}, divisible);
}

Matrix dissimilarities(const Layer& layer, Geometry geometry, bool ranked, Call call) {
  Matrix values = Matrix::contiguous(1, layer.rows * (layer.rows - 1) / 2);
  const Layer points = framed(layer, geometry, call);
  call.passes.grams({&points, 1}, Arithmetic::float64, {}, call)
      ->sums({.filters = {{.reliable = reliable_for_ranks}},
              .kernels = {{.kind = dissimilarity_kind(geometry), .out = values.row(0)}},
              .with_row_sums = false},
             call);
  if (ranked && geometry == Geometry::precomputed) add_typical_size(values[0]);
  if (ranked) rank_dissimilarities(values[0], has_unit_rows(geometry), points.exponent(), call.team);
  return values;
}

Alignments dissimilarity_alignments(Layers layers, std::span<const Geometry> geometries, const Blocks& blocks,
                                    bool ranked, Call call) {
  Alignments found{blocks};
  if (ranked) {
    found.products = rank_products(layers, geometries, blocks, call);
  } else {
    const auto points = each_below(std::ssize(layers), [&](Index i) { return framed(layers[i], geometries[i], call); });
    const bool in_double = needs_double(layers, call) || std::ranges::count(geometries, Geometry::precomputed) > 0;
    found = climb(distance_rung(in_double, layers[0].rows, std::ranges::max(widths_of(layers))), [&](Arithmetic rung) {
      const auto grams = call.passes.grams(points, rung, {.distances = true, .divisible = blocks.divisible()}, call);
      return centred_products(*grams, geometries, blocks, call);
    });
  }
  found.kernels.resize(layers.size());
  return found;
}

}  // namespace layersim
