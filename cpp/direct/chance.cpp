#include "direct/chance.hpp"

#include "direct/alignment.hpp"
#include "reductions/outliers.hpp"

namespace layersim::direct {
namespace {

// tr(K)² / ‖K‖² for the layer's centred linear kernel on n samples, estimated from `count` of its rows.
double effective_dimension(Source layer, Index count, Index n, Team team) {
  // One row from each stretch.
  Index offsets[chance_rows];
  if (const Index rows = layer.rows(); count < rows) {
    for (Index i = 0; i < count; ++i) {
      offsets[i] = layer.view.rows.at(scattered(i, {i * rows / count, (i + 1) * rows / count}));
    }
    layer.view.rows = {count, layer.view.rows.stride, offsets};
  }
  constexpr Pair own[] = {{0, 0}};
  const Alignment found = linear_alignment({&layer, 1}, Blocks(own), Arithmetic::float32, team);
  const auto [trace, quartic, log_scale] = found.layers[0];
  if (trace <= 0 || found.products[0] <= 0) return 1;
  // The diagonal's share of ‖K‖² / tr(K)² falls as 1 / n, and the rest stays.
  const double unseen = 1 - static_cast<double>(count) / static_cast<double>(n);
  return 1 / std::max((found.products[0] - unseen * quartic) / (trace * trace), 1 / static_cast<double>(n - 1));
}

}  // namespace

void note_outliers(const Question& question, const Study& study, Answer& answer, Team team) {
  for (Index i = 0; question.weighs_by_length && i < std::ssize(study.layers); ++i) {
    const double effective_rows = answer.effective_rows.empty() ? std::nan("") : answer.effective_rows[i];
    if (auto rows = dominant_outliers(study.layers[i], effective_rows, team); !rows.empty()) {
      answer.outliers.resize(study.layers.size());
      answer.outliers[i] = std::move(rows);
    }
  }
}

bool misleads(const Answer& answer, Index n) {
  const auto high = [](double level) { return level > high_chance; };
  return !answer.outliers.empty() || std::ranges::any_of(answer.chance, high) ||
         std::ranges::any_of(answer.linear_chance, high) ||
         std::ranges::any_of(answer.effective_rows,
                             [&](double rows) { return rows < few_rows * static_cast<double>(n); });
}

std::vector<double> sampled_chance(std::span<const Source> layers, std::span<const Pair> pairs, Index n, Team team) {
  const auto level = [&](double first, double second) {
    return std::sqrt(first * second) / static_cast<double>(n - 1);
  };
  const auto bound = [&](Index i) { return static_cast<double>(std::min(layers[i].columns(), n - 1)); };
  const auto could_be_high = [&](Pair pair) { return level(bound(pair[0]), bound(pair[1])) > high_chance; };
  if (std::ranges::none_of(pairs, could_be_high)) return {};

  const auto levels_from = [&](Index rows) {
    std::vector<double> dimensions(layers.size());
    const auto dimension = [&](Index i) {
      return dimensions[i] = dimensions[i] > 0 ? dimensions[i] : effective_dimension(layers[i], rows, n, team);
    };
    return each(pairs,
                [&](Pair pair) { return could_be_high(pair) ? level(dimension(pair[0]), dimension(pair[1])) : 0; });
  };
  // A few rows are enough to show that the level is low, but not to say what it is.
  const Index most = std::min(layers[0].rows(), chance_rows);
  if (const double few = 3 * std::sqrt(static_cast<double>(n)); 1.5 * few < static_cast<double>(most)) {
    const double margin = 1 + 5 / std::sqrt(few);
    if (margin * std::ranges::max(levels_from(static_cast<Index>(few))) < high_chance) return {};
  }
  return levels_from(most);
}

}  // namespace layersim::direct
