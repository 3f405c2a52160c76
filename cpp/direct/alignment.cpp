#include "direct/alignment.hpp"

#include <numbers>
#include <numeric>

#include "direct/kernels.hpp"
#include "engine/framing.hpp"

namespace layersim::direct {
namespace {

using Kind = Kernel::Kind;

std::vector<Source> all_centred(std::span<const Source> layers, Team team) {
  return each(layers, [&](const Source& layer) { return centred(layer, team); });
}

bool takes_feature_route(std::span<const Source> layers, const Blocks& blocks, Arithmetic arithmetic) {
  const RouteCycles cycles = route_cycles(layers[0].rows(), each(layers, [](const Source& x) { return x.columns(); }),
                                          blocks.list(), arithmetic);
  return cycles.feature_route < cycles.sample_route + 2e4;
}

// Gives a linear kernel the figures that come from its diagonal.
void describe_linear(const Gram& gram, Alignment::Layer& layer) {
  const std::vector<double>& squares = gram.squares();
  layer = {std::reduce(squares.begin(), squares.end()), dot(squares.data(), squares.data(), gram.size()),
           2. * gram.source().frame->exponent};
}

// For one kernel a layer, in float64. Their scales are left to the caller.
Alignment centred_alignment(Grams& grams, const std::vector<Kernel>& kernels, const Study& study, bool debiased,
                            Team team) {
  Alignment found{Blocks(study.pairs)};
  const std::vector<Pair>& blocks = found.blocks.list();
  const double reliable = kernels[0].kind == Kind::distance ? usually_reliable : never_recomputed;
  const Centred centred(grams.exact_sums(kernels, blocks, reliable, team), kernels, blocks, debiased);
  found.products = each(blocks, [&](Pair block) { return centred.product(block[0], block[1]); });
  found.layers = each(kernels, [&](const Kernel& kernel) {
    const Index i = kernel.layer;
    expect(!centred.cancels(i, study.tolerances().score) && found.product(i, i) > 1e3 * centred.rounding(i));
    return Alignment::Layer{.trace = centred.trace(i)};
  });
  return found;
}

Alignment debiased_linear(const Study& study, Team team) {
  Blocks blocks(study.pairs);
  if (!takes_feature_route(study.layers, blocks, Arithmetic::float64)) {
    Grams grams(all_centred(study.layers, team), recipe_for(Arithmetic::float64));
    Alignment found = centred_alignment(grams, kernels_of(Kind::linear, std::ssize(study.layers)), study, true, team);
    for (Index i = 0; i < std::ssize(found.layers); ++i) describe_linear(grams[i], found.layers[i]);
    return found;
  }
  std::vector<Source> layers = each(study.layers, [&](const Source& layer) { return finely_centred(layer, team); });
  const Moments sums = moments(std::move(layers), blocks.list(), recipe_for(Arithmetic::float64), Wanted::norms, team);
  Alignment found = alignment_of(sums, std::move(blocks));
  for (std::size_t b = 0; b < sums.blocks.size(); ++b) {
    const Block& block = sums.blocks[b];
    found.products[b] = u_centred(sums.norms[b], block.row_squares_product, found.layers[block.left].trace,
                                  found.layers[block.right].trace, study.n);
    expect(!block.symmetric() || sums.norms[b] * moment_rounding < study.tolerances().score * found.products[b]);
  }
  return found;
}

Alignment of_gradients(const Study& study, bool debiased, Team team) {
  std::vector<Source> layers = each(study.layers, [&](const Source& layer) { return scaled(layer, team); });
  std::vector<Kernel> kernels = kernels_of(Kind::product, std::ssize(layers));
  for (Kernel& kernel : kernels) {
    kernel.other = std::ssize(layers);
    layers.push_back(scaled(study.gradients[kernel.layer], team));
  }
  Grams grams(std::move(layers), recipe_for(Arithmetic::float64));
  return centred_alignment(grams, kernels, study, debiased, team);
}

Alignment of_distances(const Question& question, const Study& study, Team team) {
  const bool gaussian = question.bandwidth > 0;
  Grams grams(all_centred(study.layers, team), recipe_for(Arithmetic::float64), gaussian);
  const std::vector<Kernel> kernels = gaussian ? grams.gaussians(question.bandwidth, question.debiased, team)
                                               : kernels_of(Kind::distance, std::ssize(study.layers));
  Alignment found = centred_alignment(grams, kernels, study, question.debiased, team);
  for (const Kernel& kernel : kernels)
    found.layers[kernel.layer].log_scale = -kernel.rate * kernel.floor * std::numbers::log2e;
  return found;
}

double hsic_of(const Alignment& alignment, Pair pair, Index n, bool debiased) {
  const double log_scale = alignment.layers[pair[0]].log_scale + alignment.layers[pair[1]].log_scale;
  expect(std::abs(log_scale) < 500);
  const double product = alignment.product(pair[0], pair[1]);
  return std::exp2(log_scale) * (debiased
                                     ? product / static_cast<double>(n * (n - 3))
                                     : std::max(product, 0.) / static_cast<double>(n - 1) / static_cast<double>(n - 1));
}

}  // namespace

double Alignment::chance(Pair pair, Index n) const {
  const auto root_dimension = [&](Index i) { return layers[i].trace / std::sqrt(product(i, i)); };
  return std::min(1., root_dimension(pair[0]) * root_dimension(pair[1]) / static_cast<double>(n - 1));
}

Alignment alignment_of(const Moments& moments, Blocks blocks) {
  Alignment found{std::move(blocks), moments.norms, each(moments.layers, [](const LayerMoments& layer) {
                    return Alignment::Layer{.trace = layer.trace(), .log_scale = 2. * layer.source.frame->exponent};
                  })};
  for (const Block& block : moments.blocks) {
    if (block.symmetric()) found.layers[block.left].quartic = block.row_squares_product;
  }
  return found;
}

Alignment linear_alignment(std::span<const Source> layers, Blocks blocks, Arithmetic arithmetic, Team team) {
  if (takes_feature_route(layers, blocks, arithmetic)) {
    const Moments sums =
        moments({layers.begin(), layers.end()}, blocks.list(), recipe_for(arithmetic), Wanted::norms, team);
    return alignment_of(sums, std::move(blocks));
  }

  Alignment found{Blocks(blocks.list())};
  Grams grams(all_centred(layers, team), recipe_for(arithmetic));
  const auto sums =
      grams.sums(kernels_of(Kind::linear, std::ssize(layers)), found.blocks.list(), false, never_recomputed, team);
  if (!sums) return linear_alignment(layers, std::move(blocks), Arithmetic::float64, team);
  // The features are centred, and so are their Gram matrices.
  found.products = each(found.blocks.list(), [&](Pair block) {
    const auto [i, j] = block;
    return 2 * sums->products[found.blocks.place(i, j)] +
           dot(sums->diagonals.row(i), sums->diagonals.row(j), sums->diagonals.columns);
  });
  found.layers.resize(layers.size());
  for (Index i = 0; i < std::ssize(layers); ++i) describe_linear(grams[i], found.layers[i]);
  return found;
}

Alignment alignment_for(const Question& question, const Study& study, Team team) {
  if (question.measure == Measure::gradient_cka) return of_gradients(study, question.debiased, team);
  if (!question.is_linear()) return of_distances(question, study, team);
  if (question.debiased) return debiased_linear(study, team);
  const auto own = question.measure == Measure::hsic ? Blocks::Own::neither : Blocks::Own::both;
  return linear_alignment(study.layers, Blocks(study.pairs, own), study.arithmetic(), team);
}

Answer score(const Question& question, const Study& study, const Alignment& alignment) {
  bool has_norms = true;
  for (Index i = 0; i < std::ssize(alignment.layers); ++i) {
    has_norms = has_norms && alignment.blocks.has_own(i);
    expect(!question.is_linear() || alignment.layers[i].trace > 0);
    expect(!alignment.blocks.has_own(i) || alignment.product(i, i) > 0);
  }
  const auto chance = [&](Pair pair) { return question.debiased ? 0 : alignment.chance(pair, study.n); };

  Answer answer;
  if (question.measure == Measure::hsic) {
    answer.values = each(study.pairs, [&](Pair pair) { return hsic_of(alignment, pair, study.n, question.debiased); });
    if (has_norms) answer.linear_chance = each(study.pairs, chance);
    return answer;
  }
  answer.values = each(study.pairs, [&](Pair pair) {
    const double cosine = std::clamp(alignment.cosine(pair[0], pair[1]), question.debiased ? -1. : 0., 1.);
    return question.measure == Measure::distance_correlation ? std::sqrt(cosine) : cosine;
  });
  if (question.measure != Measure::distance_correlation) answer.chance = each(study.pairs, chance);
  if (question.is_linear()) {
    answer.effective_rows =
        each(alignment.layers, [](const Alignment::Layer& layer) { return layer.trace * layer.trace / layer.quartic; });
  }
  return answer;
}

}  // namespace layersim::direct
