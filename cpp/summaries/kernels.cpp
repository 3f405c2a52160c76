// Kernels that need no parameter, on the sample route.
#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

using Kind = Kernel::Kind;

// The effects are rounded so that their sums are exact: only then can centring remove what is left of them.
Values exactly_summable(Values effects) {
  double largest = 0;
  for (const double effect : effects) largest = std::max(largest, std::abs(effect));
  const double rounder = largest > 0 ? std::ldexp(12., std::ilogb(largest)) : 0;
  for (double& effect : effects) effect = (effect + rounder) - rounder;
  effects.resize(effects.size() + tile_side);
  return effects;
}

std::vector<Pair> own_pairs(Range lines) {
  return each_below(lines.size(), [&](Index i) { return Pair{lines.begin + i, lines.begin + i}; });
}

// Whether a few rows already show that a float32 pass over many would be wasted.
bool plainly_cancels(Layers layers, const std::vector<Kernel>& kernels, bool debiased, Call call) {
  const Index n = layers[0].rows;
  if (n < 4 * tile_side || !all_in_memory(layers)) return false;
  const std::vector<Index> rows = each_below(tile_side, [n](Index i) { return i * n / tile_side; });
  const auto pilot = each(layers, [&](const Layer& x) { return framed(x.take(rows), Geometry::uncentred, call); });
  LocalGrams grams(pilot, Arithmetic::float64, {}, call);
  const std::vector<Pair> own = own_pairs({0, std::ssize(kernels)});
  const Centred lines(grams.sums({.kernels = kernels, .pairs = own}, call), kernels, own, debiased);
  return std::ranges::any_of(own, [&](Pair line) {
    return lines.uncentred(line[0], line[0]) > most_float32_cancellation * lines.product(line[0], line[0]);
  });
}

}  // namespace

Alignments CentredPass::alignments(const Blocks& blocks, Index count, Index first) const {
  Alignments found{blocks, each(blocks.list(), [&](Pair b) { return lines.product(first + b[0], first + b[1]); }),
                   each_below(count, [&](Index i) {
                     return Alignments::OfKernel{.trace = lines.trace(first + i), .noise = lines.noise(first + i)};
                   })};
  for (Index i = 0; i < count; ++i) {
    if (vanishing[first + i] != 0) found.clear(i);
  }
  return found;
}

CentredPass centred_pass(Grams& grams, KernelJob job, Index accurate, bool debiased, double tolerance, Call call) {
  const auto run = [&] {
    KernelSums sums = grams.sums(job, call);
    std::vector<DistanceCounts> counts = std::move(sums.counts);
    return CentredPass{Centred(std::move(sums), job.kernels, job.pairs, debiased), {}, std::move(counts)};
  };
  CentredPass pass = run();
  const Values rounding = each_below(accurate, [&](Index i) { return pass.lines.rounding(i); });
  bool cancels = false;
  for (Index i = 0; i < accurate; ++i) cancels = cancels || pass.lines.cancels(i, tolerance);
  if (cancels) {
    for (Index i = 0; i < std::ssize(job.kernels); ++i)
      job.kernels[i].effects = exactly_summable(pass.lines.effects(i));
    pass = run();
  }
  pass.vanishing =
      each_below(accurate, [&](Index i) -> char { return pass.lines.product(i, i) <= rounding[i] ? 1 : 0; });
  return pass;
}

Alignments precomputed_alignments(const Comparison& comparison, bool debiased, Call call) {
  const Index count = comparison.size();
  const auto grams =
      call.passes.grams(framed(comparison.layers, Geometry::precomputed, call), Arithmetic::float64, {}, call);
  const KernelJob job{.kernels = kernels_of(Kind::linear, count), .pairs = comparison.blocks.list()};
  Alignments found =
      centred_pass(*grams, job, count, debiased, tolerances(true).score, call).alignments(comparison.blocks, count);
  for (Index i = 0; i < count; ++i) found.kernels[i].log_scale = grams->exponents[i];
  return found;
}

Alignments distance_alignments(Comparison& comparison, const AlignmentQuery& query, Call call) {
  const Index count = comparison.size();
  const Index widest = std::ranges::max(widths_of(comparison.layers));
  const std::vector<Layer> layers = framed(comparison.layers, Geometry::euclidean, call);
  KernelJob job{.kernels = kernels_of(Kind::distance, count), .pairs = comparison.blocks.list()};
  // The linear kernels come along where their chance level could be high: a pass of their own would cost as much again.
  for (Index i = 0; i < count && 4 * widest >= comparison.n; ++i) {
    job.kernels.push_back({.kind = Kind::linear, .layer = i});
    job.pairs.push_back({count + i, count + i});
  }
  Values dimensions;
  const auto attempt = [&](Layers rows, Arithmetic rung) {
    const GramOptions options{.distances = true, .divisible = comparison.blocks.divisible()};
    const CentredPass pass =
        centred_pass(*call.passes.grams(rows, rung, options, call), job, count, false, comparison.tolerance(), call);
    dimensions = each_below(std::ssize(job.kernels) - count, [&](Index i) {
      return effective_dimension(pass.lines.trace(count + i), pass.lines.product(count + i, count + i));
    });
    return std::vector{pass.alignments(comparison.blocks, count)};
  };
  Alignments found = std::move(on_distance_rungs(layers, comparison, query, call, attempt).front());
  for (Index i = 0; i < std::ssize(dimensions); ++i) comparison.note_dimension(i, dimensions[i]);
  for (Index i = 0; i < count; ++i) found.kernels[i].log_scale = layers[i].exponent();
  return found;
}

// Of the kernels (XXᵀ) ∘ (GGᵀ).
Alignments gradient_alignments(const Comparison& comparison, bool debiased, Call call) {
  const Index count = comparison.size();
  if (widths_of(comparison.gradients) != widths_of(comparison.layers))
    throw std::invalid_argument("expected gradients like the layers");
  std::vector<Layer> both = comparison.layers;
  both.insert(both.end(), comparison.gradients.begin(), comparison.gradients.end());
  const std::vector<Layer> layers = framed(both, Geometry::uncentred, call);
  KernelJob job{.kernels = kernels_of(Kind::product, count), .pairs = comparison.blocks.list()};
  for (Kernel& kernel : job.kernels) kernel.other = count + kernel.layer;

  const bool in_double = needs_double(both, call);
  // Among few samples, float32 seldom passes its guard, and saves little when it does.
  const bool needs_float64 =
      in_double || comparison.n <= tile_side || plainly_cancels(both, job.kernels, debiased, call);
  return climb(float_rung(needs_float64), [&](Arithmetic rung) {
    const auto grams = call.passes.grams(layers, rung, {.divisible = comparison.blocks.divisible()}, call);
    const CentredPass pass = centred_pass(*grams, job, count, debiased, tolerances(in_double).score, call);
    Alignments found = pass.alignments(comparison.blocks, count);
    for (Index i = 0; i < count; ++i) {
      found.kernels[i].log_scale = 2. * (grams->exponents[i] + grams->exponents[count + i]);
      if (rung == Arithmetic::float64) continue;
      const Values diagonal =
          each_below(comparison.n, [&](Index a) { return grams->squares(i)[a] * grams->squares(count + i)[a]; });
      insist(rung, survives_centring(diagonal, pass.lines.uncentred(i, i), pass.lines.product(i, i)));
    }
    return found;
  });
}

}  // namespace layersim
