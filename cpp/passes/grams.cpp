#include "passes/grams.hpp"

#include "plan/ladder.hpp"
#include "plan/routes.hpp"

namespace layersim {

KernelSums Grams::sums(KernelJob job, Call call) {
  job.filters.resize(size());
  for (DistanceFilter& filter : job.filters) {
    if (filter.reliable == 0) filter.reliable = reliable_share(arithmetic);
  }
  return run(job, call);
}

Matrix Grams::matrix(Kernel kernel, double slack, Call call) {
  Matrix values = Matrix::contiguous(n, n);
  kernel.out = values.row(0);
  kernel.out_stride = n;
  const std::vector<DistanceFilter> filters(size(), {.slack = slack});
  const KernelSums rest = sums({.filters = filters, .kernels = {std::move(kernel)}, .with_row_sums = false}, call);
  fill_lower_triangle(values.row(0), n, call.team);
  for (Index i = 0; i < n; ++i) values(i, i) = rest.diagonals(0, i);
  return values;
}

LocalGrams::LocalGrams(Layers layers, Arithmetic rung, GramOptions options, Call call)
    : Grams(layers, rung), layers_(layers.begin(), layers.end()) {
  constexpr double frame_bytes = 24, sample_bytes = 40;  // for each feature, and for each sample's sums
  if (n > std::numeric_limits<std::int32_t>::max())
    throw std::length_error("measures of pairs of samples take at most 2,147,483,647 rows, not " + std::to_string(n));
  const std::vector<Index> widths =
      each(layers, [](const Layer& layer) { return layer.geometry == Geometry::precomputed ? 0 : layer.columns; });
  features_ = std::reduce(widths.begin(), widths.end());
  const Bands bands = plan_bands(n, widths, rung, options.revisited, options.room, call.budget);
  band_ = bands.rows;

  const double busy_threads = std::min(as_real(call.team.size()), square(as_real(divide_up(n, tile_side))));
  const double scratch = double_bytes * as_real(std::min(tile_side, n), tile_side, size()) * busy_threads;
  const double frames = frame_bytes * as_real(features_);
  double bytes = bands.bytes + scratch + frames + sample_bytes * as_real(n, size()) + options.extra_bytes;
  for (const Layer& layer : layers) {
    const Index heavy = layer.source.frame ? std::ssize(layer.source.frame->heavy) : 0;
    bytes += double_bytes * as_real(std::min(n, 2 * band_), padded(heavy));
  }
  call.budget.reserve(bytes, {2 * frames > bytes ? "pairs_of_wide_samples" : "pairs_of_samples", n}, options.divisible);

  for (Index i = 0; i < size(); ++i) {
    const Recipe recipe =
        options.screens ? screening_recipe(rung) : recipe_for(rung, options.mixed, i, options.distances);
    grams_.emplace_back(layers[i].source, bands.modes[i], recipe, options.screens || options.distances);
    if (band_ < n || bands.modes[i] != Gram::Mode::stored) cycles_a_pass += as_real(widths[i]) * cycles_per_term(rung);
  }
}

KernelSums LocalGrams::run(KernelJob& job, Call call) {
  job.layers = each_below(size(), [&](Index i) { return &grams_[i]; });
  job.tiling.band = band_;
  const Index partners = job.tiling.group > 0 ? job.tiling.group : n;
  const Progress progress(call.budget, as_real(n, partners, features_) / 2, "pairs of samples");
  std::optional<KernelSums> result = kernel_sums(job, call.team);
  if (!result) throw TooCoarse();
  return std::move(*result);
}

std::vector<Index> fixed_shuffle(Index n) {
  std::vector<Index> order(n);
  for (Index i = 0; i < n; ++i) {
    order[i] = i;
    std::swap(order[i], order[scramble(i + 1) % (i + 1)]);
  }
  return order;
}

bool shuffling_pays(Index n, Index widest) {
  constexpr Index many_samples = 12 * tile_side, long_row = 256;
  return n > few_samples && (n >= many_samples || widest <= long_row);
}

}  // namespace layersim
