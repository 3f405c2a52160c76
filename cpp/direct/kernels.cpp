#include "direct/kernels.hpp"

#include "engine/framing.hpp"
#include "kernels/select.hpp"

namespace layersim::direct {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// The median of n² squared distances, which are n zeros and then each of these twice.
double median_of(const double* above, Index n) {
  const Index count = n * (n - 1) / 2;
  const double lower = limit_for(above, count, ((n * n - 1) / 2 - n) / 2 + 1, 0);
  const Split split = split_at(above, count, lower);
  const Index upper_rank = (n * n / 2 - n) / 2;
  return split.within > static_cast<double>(upper_rank) ? lower : lower / 2 + split.next / 2;
}

}  // namespace

Source framed(const Source& layer, Metric metric, Team team) {
  if (metric == Metric::euclidean) return centred(layer, team);
  return near_centred(with_unit_rows(layer, metric == Metric::correlation, team), team);
}

std::vector<Kernel> kernels_of(Kernel::Kind kind, Index layers) {
  std::vector<Kernel> kernels(layers, {.kind = kind});
  for (Index i = 0; i < layers; ++i) kernels[i].layer = i;
  return kernels;
}

Grams::Grams(std::vector<Source> layers, Recipe recipe, bool revisited) {
  job_.tour = one_band(layers[0].rows());
  job_.layers.reserve(layers.size());
  for (Source& layer : layers) {
    const bool stored = layer.columns() > (revisited ? 32 : 2 * layer.rows());
    job_.layers.push_back(
        &grams_.emplace_back(std::move(layer), stored ? Gram::Mode::stored : Gram::Mode::packed, recipe));
  }
}

std::optional<KernelSums> Grams::sums(std::vector<Kernel> kernels, std::vector<Pair> pairs, bool with_row_sums,
                                      double reliable, Team team) {
  job_.watches.assign(grams_.size(), {.slack = reliable > 0 ? 0 : infinity, .reliable = reliable});
  job_.kernels = std::move(kernels);
  job_.pairs = std::move(pairs);
  job_.with_row_sums = with_row_sums;
  return kernel_sums(job_, team);
}

KernelSums Grams::exact_sums(std::vector<Kernel> kernels, std::vector<Pair> pairs, double reliable, Team team) {
  const bool with_row_sums = !pairs.empty();
  auto found = sums(std::move(kernels), std::move(pairs), with_row_sums, reliable, team);
  if (!found) throw std::logic_error("float64 is never too coarse");
  return std::move(*found);
}

std::vector<Kernel> Grams::gaussians(double bandwidth, bool debiased, Team team) {
  expect(bandwidth > 1e-6 && bandwidth < 1e6);
  const Index n = grams_.front().size();
  const Index count = n * (n - 1) / 2;
  std::vector<Kernel> kernels = kernels_of(Kernel::Kind::squared_distance, std::ssize(grams_));
  const Buffer<double> distances(std::ssize(grams_) * padded(count));
  for (Kernel& kernel : kernels) {
    kernel.out = &distances[kernel.layer * padded(count)];
    std::fill(kernel.out + count, kernel.out + padded(count), infinity);
  }
  const KernelSums found = exact_sums(kernels, {}, never_recomputed, team);

  team.sized_for(4 * static_cast<double>(count * std::ssize(kernels))).for_each(std::ssize(kernels), [&](Index i) {
    const double median = median_of(kernels[i].out, n);
    const double rate = 0.5 / (bandwidth * bandwidth * median);
    const double longest = std::ranges::max(job_.layers[i]->squares());
    expect(std::min(median, 1 / rate) > 2 * usually_reliable * longest);
    // Without its diagonal a kernel may be scaled, and must be: at small widths it would underflow.
    const double floor = debiased ? found.censuses[i].least : 0;
    const double offset = (std::exp(-rate * (median - floor)) + 1) - 1;  // so that subtracting it from 1 is exact
    kernels[i] = {.kind = Kernel::Kind::gaussian, .layer = i, .rate = rate, .floor = floor, .offsets = {offset}};
  });
  return kernels;
}

}  // namespace layersim::direct
