#include "summaries/caveats.hpp"

#include "summaries/alignments.hpp"

namespace layersim {
namespace {

// The most rows that a chance level is estimated from.
constexpr Index chance_rows = 128;

double chance_of(const Cell& cell) {
  return std::visit(
      [](const auto& each) {
        if constexpr (requires { each.chance; }) return each.chance;
        return std::nan("");
      },
      cell);
}

// tr(K)² / ‖K‖² for the layer's centred linear kernel on n samples, estimated from up to `count` of its rows.
double estimated_dimension(Layer layer, Index count, Index n, Call call) {
  if (const Index rows = layer.rows; count < rows) {
    layer = layer.take(
        each_below(count, [&](Index i) { return scattered(i, {i * rows / count, (i + 1) * rows / count}); }));
  }
  const Alignments own = rough_linear_alignment(layer, call);
  const auto [trace, quartic, log_scale, noise] = own.kernels[0];
  if (trace <= 0 || own.products[0] <= 0) return 1;
  // The diagonal's share of ‖K‖² / tr(K)² falls as 1 / n, and the rest stays.
  const double unseen = 1 - as_real(layer.rows) / as_real(n);
  return 1 / std::max((own.products[0] - unseen * quartic) / square(trace), 1 / as_real(n - 1));
}

// Linear CKA's chance level for these pairs, from sums at hand or else from a sample, unless all are low.
Values linear_chance(std::span<const Pair> pairs, Comparison& comparison, Call call) {
  const Index n = comparison.n;
  comparison.dimensions.resize(comparison.layers.size());
  std::vector<Layer> samples(comparison.layers.size());
  bool estimated = false;
  const auto levels_from = [&](Index rows) {
    Values dimensions = comparison.dimensions;
    const auto dimension = [&](Index i) {
      if (dimensions[i] > 0) return dimensions[i];
      if (comparison.kept_moments || !comparison.rereadable()) {
        const auto moments = comparison.moments(comparison.blocks, call);
        return dimensions[i] = effective_dimension(moments->layers[i].trace(), moments->squared_norm(i, i, call.team));
      }
      if (!samples[i].in_memory()) samples[i] = call.passes.sample(comparison.layers[i], chance_rows);
      estimated = true;
      return dimensions[i] = estimated_dimension(samples[i], rows, n, call);
    };
    return each(pairs, [&](Pair pair) { return cosine_by_chance(dimension(pair[0]), dimension(pair[1]), n); });
  };
  // A few rows are enough to show that the level is low, but not to say what it is.
  constexpr double rows_a_root = 3, worth_saving = 1.5, deviations = 5;
  if (const double few = rows_a_root * std::sqrt(as_real(n)); worth_saving * few < as_real(std::min(n, chance_rows))) {
    Values levels = levels_from(static_cast<Index>(few));
    if (!estimated) return levels;
    if ((1 + deviations / std::sqrt(few)) * std::ranges::max(levels) < high_chance) return {};
  }
  return levels_from(chance_rows);
}

void add_chance(const Query& query, Comparison& comparison, Summary& summary, Call call) {
  Notes& notes = summary.notes;
  const auto note = [&](Pair pair, double level) {
    if (level > high_chance) notes.linear_chance.emplace_back(pair, level);
  };
  const auto most_dimensions = [&](Index i) {
    return as_real(std::min(comparison.layers[i].columns, comparison.n - 1));
  };
  std::vector<Pair> doubtful;
  for (std::size_t k = 0; k < summary.cells.size(); ++k) {
    const Pair pair = comparison.pairs[k];
    if (const double own = chance_of(summary.cells[k]); query.own_chance && !std::isnan(own)) {
      notes.misleads = notes.misleads || own > high_chance;
    } else if (!query.inflates || std::holds_alternative<std::monostate>(summary.cells[k])) {
      continue;
    } else if (!summary.kernel_chance.empty()) {
      note(pair, summary.kernel_chance[k]);
    } else if (cosine_by_chance(most_dimensions(pair[0]), most_dimensions(pair[1]), comparison.n) > high_chance) {
      doubtful.push_back(pair);
    }
  }
  const Values levels = doubtful.empty() ? Values() : linear_chance(doubtful, comparison, call);
  for (std::size_t k = 0; k < levels.size(); ++k) note(doubtful[k], levels[k]);
}

}  // namespace

void add_caveats(const Query& query, Comparison& comparison, Summary& summary, Call call) {
  Notes& notes = summary.notes;
  add_chance(query, comparison, summary, call);
  for (Index i = 0; i < comparison.size() && query.weighs_by_length; ++i) {
    const double effective_rows = summary.effective_rows.empty() ? std::nan("") : summary.effective_rows[i];
    if (effective_rows < few_rows * as_real(comparison.n)) notes.effective_rows.emplace_back(i, effective_rows);
    if (!comparison.rereadable()) continue;
    if (auto rows = call.passes.outliers(comparison.layers[i], effective_rows / as_real(comparison.n), call.team);
        !rows.empty())
      notes.outliers.emplace_back(i, std::move(rows));
  }
  notes.misleads =
      notes.misleads || !notes.linear_chance.empty() || !notes.effective_rows.empty() || !notes.outliers.empty();
}

}  // namespace layersim
