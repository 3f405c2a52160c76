#include "direct/scores.hpp"

#include <numeric>

#include "direct/canonical.hpp"
#include "direct/chance.hpp"
#include "direct/kernels.hpp"
#include "reductions/elementwise.hpp"
#include "reductions/neighbors.hpp"
#include "reductions/ranks.hpp"

namespace layersim::direct {
namespace {

// The cosines between vectors with these inner products.
std::vector<double> cosines(const Study& study, const Alignment& found) {
  return each(study.pairs, [&](Pair pair) { return std::clamp(found.cosine(pair[0], pair[1]), -1., 1.); });
}

Answer cosine(const Study& study, Team team) {
  for (const Source& layer : study.layers) expect(layer.columns() == study.layers[0].columns());
  Alignment found{Blocks(study.pairs)};
  found.products = inner_products(study.layers, found.blocks.list(), study.arithmetic(), team);
  for (Index i = 0; i < std::ssize(study.layers); ++i) expect(well_within_range(found.product(i, i)));
  return {.values = cosines(study, found)};
}

Kernel::Kind dissimilarity(Metric metric) {
  // Between rows of zero mean and unit length, 1 − r is half the squared distance.
  return metric == Metric::euclidean ? Kernel::Kind::distance : Kernel::Kind::squared_distance;
}

Answer spearman_rsa(const Question& question, const Study& study, Team team) {
  const Index count = study.n * (study.n - 1) / 2;
  const Matrix ranks = Matrix::zeros(std::ssize(study.layers), count);
  team.sized_for(30 * static_cast<double>(count * ranks.rows)).for_each(ranks.rows, [&](Index i) {
    Grams grams({framed(study.layers[i], question.metric, team.alone())}, recipe_for(Arithmetic::float64));
    grams.exact_sums({{.kind = dissimilarity(question.metric), .out = ranks.row(i)}}, {}, reliable_for_ranks,
                     team.alone());
    const int exponent = grams[0].source().frame->exponent;
    rank_dissimilarities({ranks.row(i), std::size_t(count)}, question.metric == Metric::correlation, exponent,
                         team.alone());
  });
  Alignment found{Blocks(study.pairs)};
  found.products =
      each(found.blocks.list(), [&](Pair block) { return dot(ranks.row(block[0]), ranks.row(block[1]), count); });
  for (Index i = 0; i < ranks.rows; ++i) expect(found.product(i, i) > 0);
  return {.values = cosines(study, found)};
}

Answer pearson_rsa(const Question& question, const Study& study, Team team) {
  const Index layers = std::ssize(study.layers);
  Grams grams(each(study.layers, [&](const Source& layer) { return framed(layer, question.metric, team); }),
              recipe_for(Arithmetic::float64));
  Alignment found{Blocks(study.pairs)};
  const KernelSums sums =
      grams.exact_sums(kernels_of(dissimilarity(question.metric), layers), found.blocks.list(), usually_reliable, team);

  const auto count = static_cast<double>(study.n * (study.n - 1)) / 2;
  std::vector<double> means(layers);
  for (Index i = 0; i < layers; ++i)
    means[i] = std::reduce(sums.row_sums.row(i), sums.row_sums.row(i) + study.n) / 2 / count;
  found.products = each(found.blocks.list(), [&](Pair block) {
    const auto [i, j] = block;
    const double raw = sums.products[found.blocks.place(i, j)];
    const double product = raw - count * means[i] * means[j];
    // Rows of unit length that hardly differ do so by rounding alone.
    const bool apart = std::ldexp(means[i], 2 * grams[i].source().frame->exponent) > 1e-6;
    expect(i != j || (raw * 1e-14 < study.tolerances().score * product && apart));
    return product;
  });
  return {.values = cosines(study, found)};
}

Answer neighborhood_overlap(const Question& question, const Study& study, Team team) {
  const Index n = study.n;
  const Index k = question.k;
  expect(k < n);
  std::vector<std::int32_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  const Buffer<std::int32_t> lists(std::ssize(study.layers) * n * k);
  std::vector<Index> ties(study.layers.size());
  team.sized_for(static_cast<double>(std::ssize(ties) * n * (8 * n + 50 * k))).for_each(std::ssize(ties), [&](Index i) {
    Gram gram(framed(study.layers[i], question.metric, team.alone()), Gram::Mode::packed,
              recipe_for(Arithmetic::float64));
    ties[i] = nearest_neighbors(gram, one_band(n), order.data(), k, &lists[i * n * k], team.alone()).value_or(n);
    expect(std::ranges::max(gram.squares()) > 0);
  });

  std::vector<Index> counts(n);
  const auto share = [&](Pair pair) {
    shared_neighbors(&lists[pair[0] * n * k], &lists[pair[1] * n * k], n, k, k, counts.data());
    return static_cast<double>(std::reduce(counts.begin(), counts.end())) / static_cast<double>(n * k);
  };
  const auto chance = [&](Pair pair) { return overlap_by_chance(ties[pair[0]], ties[pair[1]], k, n); };
  return {.values = each(study.pairs, share), .chance = each(study.pairs, chance)};
}

Answer own_scores(const Question& question, const Study& study, Team team) {
  if (question.is_canonical()) return canonical_scores(question, study, team);
  switch (question.measure) {
    case Measure::cosine:
      return cosine(study, team);
    case Measure::rsa:
      return (question.ranked ? spearman_rsa : pearson_rsa)(question, study, team);
    case Measure::neighborhood_overlap:
      return neighborhood_overlap(question, study, team);
    default:
      return score(question, study, alignment_for(question, study, team));
  }
}

}  // namespace

bool is_small(const Question& question, const Study& study) {
  const std::vector<Index> widths = each(study.layers, [](const Source& layer) { return layer.columns(); });
  const double affordable = affordable_cycles(std::ssize(widths));
  const auto n = static_cast<double>(study.n);
  const double reading = n * static_cast<double>(std::reduce(widths.begin(), widths.end()));
  if (study.n < 4 || reading > affordable || study.pairs.size() > most_pairs) return false;
  if (question.measure == Measure::cosine) return true;

  const bool narrow = question.is_linear() && !question.debiased && !study.in_double;
  const auto [feature_route, sample_route] =
      route_cycles(study.n, widths, Blocks(study.pairs).list(), narrow ? Arithmetic::float32 : Arithmetic::float64);
  if (question.is_linear()) return std::min(feature_route, sample_route) < affordable;
  if (question.is_canonical()) return feature_route + decompositions_cycles(question, study, widths) < affordable;
  return sample_route * (study.gradients.empty() ? 1 : 2) + 4 * n * n * static_cast<double>(widths.size()) < affordable;
}

Answer scores(const Question& question, const Study& study, Team team) {
  Answer answer = own_scores(question, study, team);
  const bool known =
      !answer.chance.empty() && std::ranges::none_of(answer.chance, [](double x) { return std::isnan(x); });
  const bool inflates = question.measure != Measure::cosine && question.measure != Measure::rsa;
  if (inflates && !known && answer.linear_chance.empty())
    answer.linear_chance = sampled_chance(study.layers, study.pairs, study.n, team);
  note_outliers(question, study, answer, team);
  return answer;
}

}  // namespace layersim::direct
