#include "summaries/block_kernels.hpp"

#include "plan/ladder.hpp"
#include "reductions/ranks.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

std::vector<int> exponents_of(Layers framed) {
  return each(framed, [](const Layer& layer) { return layer.exponent(); });
}

int log_unit(const Kernel& kernel, std::span<const int> exponents) {
  switch (kernel.kind) {
    case Kernel::Kind::gaussian:
      return 0;
    case Kernel::Kind::distance:
      return exponents[kernel.layer];
    case Kernel::Kind::product:
      return 2 * (exponents[kernel.layer] + exponents[kernel.other]);
    default:
      return 2 * exponents[kernel.layer];
  }
}

}  // namespace

KernelMaker::KernelMaker(Layers all, std::span<const Geometry> geometries, const AlignmentQuery& query,
                         const std::vector<Index>& first_rows, Team team)
    : layers(std::ssize(all) / (query.kind == Kind::gradient ? 2 : 1)),
      rates(query.kind == Kind::rbf && query.bandwidths.relative ? 2 : 1),
      bandwidths(std::max<Index>(1, std::ssize(query.bandwidths.values))),
      medians(layers),
      all_(all),
      geometries_(geometries),
      query_(query) {
  const std::vector<Layer> first = framed_rows(first_rows, team);
  exponents_ = exponents_of(first);
  mean_distances =
      each_below(layers, [&](Index i) { return 2 * column_stats(first[i], team).trace() / as_real(first[i].rows); });
}

std::vector<Layer> KernelMaker::framed_rows(const std::vector<Index>& rows, Team team) const {
  return each_below(std::ssize(all_), [&](Index i) { return framed_here(all_[i].take(rows), geometries_[i], team); });
}

double KernelMaker::median(Index layer, std::span<const int> exponents) const {
  return std::ldexp(medians[layer], 2 * (exponents_[layer] - exponents[layer]));
}

Kernel KernelMaker::kernel(Index number, std::span<const int> exponents) const {
  const Index i = number % layers;
  if (query_.kind == Kind::gradient) return {.kind = Kernel::Kind::product, .layer = i, .other = layers + i};
  if (query_.ranked) return {.kind = Kernel::Kind::squared_distance, .layer = i};
  if (query_.kind != Kind::rbf) return {.kind = dissimilarity_kind(geometries_[i]), .layer = i};
  const auto rate_in = [&](std::span<const int> units) {
    const Bandwidths& widths = query_.bandwidths;
    return gaussian_rate(widths.values[number / (rates * layers)], widths.relative, median(i, units), units[i]);
  };
  // The offset is the kernel's median, rounded so that subtracting it from 1 is exact.
  return {.kind = Kernel::Kind::gaussian,
          .layer = i,
          .rate = rate_in(exponents) * (number / layers % rates == 0 ? 1 : 1 + rate_step),
          .offsets = {(std::exp(-rate_in(exponents_) * medians[i]) + 1) - 1}};
}

int KernelMaker::log_scale(Index number) const { return log_unit(kernel(number, exponents_), exponents_); }

BlockKernels KernelMaker::make(const std::vector<Index>& rows, Index count, bool with_distances, Team team) const {
  const std::vector<Layer> block = framed_rows(rows, team);
  const std::vector<int> exponents = exponents_of(block);
  KernelJob job{.filters = std::vector<DistanceFilter>(block.size()), .with_row_sums = false};
  job.kernels = each_below(count, [&](Index k) { return kernel(k, exponents); });
  for (Index i = 0; i < layers && with_distances; ++i) job.kernels.push_back({Kernel::Kind::squared_distance, i});
  // An RBF kernel needs its distances only beside the median.
  for (Index i = 0; i < layers && query_.kind == Kind::rbf; ++i) job.filters[i].slack = median(i, exponents);

  BlockKernels made;
  for (Kernel& each : job.kernels) {
    const Matrix& out = made.above.emplace_back(std::ssize(rows), std::ssize(rows));
    each.out = out.row(0);
    each.out_stride = out.stride;
    DistanceFilter& filter = job.filters[each.layer];
    if (query_.ranked) filter.reliable = reliable_for_ranks;
    if (each.kind == Kernel::Kind::gaussian) filter.slack = std::min(filter.slack, 1 / each.rate);
  }
  Passes in_memory;
  Budget reserved;
  const Call call{team, reserved, in_memory, false};
  // Only float64 tells ties from near ties.
  const Arithmetic first_rung = distance_rung(query_.ranked, std::ssize(rows), std::ranges::max(widths_of(block)));
  made.diagonals = climb(first_rung, [&](Arithmetic rung) {
    return LocalGrams(block, rung, {.distances = query_.kind != Kind::gradient}, call).sums(job, call).diagonals;
  });

  for (Index k = 0; k < std::ssize(job.kernels); ++k) {
    const Kernel& each = job.kernels[k];
    if (each.kind == Kernel::Kind::gaussian) std::ranges::fill(made.diagonals[k], 1 - each.offsets[0]);
    if (const int steps = log_unit(each, exponents) - log_unit(each, exponents_); steps != 0)
      made.change_entries(k, [factor = std::ldexp(1., steps)](double entry) { return factor * entry; });
  }
  return made;
}

}  // namespace layersim
