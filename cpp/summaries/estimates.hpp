// Alignments to within a tolerance. Each shortcut gives nothing where the exact way is cheaper.
#pragma once

#include "summaries/alignments.hpp"

namespace layersim {

// How errors in the products of two kernels reach the score that a query asks about.
struct Sensitivity {
  double cosine;
  double to_cross, to_first, to_second;  // the score's derivatives, before any root
  bool rooted;

  // An unnormalised score's error is relative to the kernels' norms.
  Sensitivity(const AlignmentQuery& query, const Alignments& found, Pair pair) : rooted(query.rooted) {
    const double first = found.product(pair[0], pair[0]);
    const double second = found.product(pair[1], pair[1]);
    to_cross = 1 / std::sqrt(first) / std::sqrt(second);
    cosine = found.product(pair[0], pair[1]) * to_cross;
    to_first = query.normalised ? -cosine / 2 / first : 0;
    to_second = query.normalised ? -cosine / 2 / second : 0;
  }

  // From the error before any root. It is infinite if that is not known.
  [[nodiscard]] double of_score(double error) const {
    if (std::isnan(error) || !std::isfinite(to_cross)) return HUGE_VAL;
    const auto root = [](double value) { return std::sqrt(std::max(value, 0.)); };
    if (rooted) error = std::max(root(cosine + error) - root(cosine), root(cosine) - root(cosine - error));
    return error;
  }
};

// sketch_estimates.cpp

// With the errors of every block's score.
Alignments from_sketches(const Moments& moments, std::span<const Sketch> sketches, const AlignmentQuery& query,
                         Team team);
// The share of one layer's squared kernel norm that its leading directions miss, from its own block.
double missed_share(const Moments& moments, const Sketch& sketch);

// sketching.cpp

std::optional<Alignments> sketched_alignments(const Comparison& comparison, const AlignmentQuery& query, Call call);

// sketch_sizes.cpp

// The widths of the sketched rows that usually meet the tolerance.
std::vector<Index> usual_sketch_widths(std::span<const Index> features, double allowed);
double sketch_cycles(Index n, std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks);

// stream_sketching.cpp

// What a stream expects before its first row.
struct StreamPlan {
  std::vector<Index> widths;  // of its sketched rows, usually
  Index first_rows;           // to fit the sketches to
};
// Both give nothing if exact totals would be as quick, and take at most so many bytes.
std::optional<StreamPlan> stream_plan(std::span<const Index> features, const Blocks& blocks, double allowed,
                                      double most_exact_bytes);
// first_rows(i) gives those of a layer in memory, and only one layer's are held at a time.
std::vector<Sketch> stream_sketches(const std::function<Layer(Index)>& first_rows, std::span<const Index> features,
                                    const Blocks& blocks, double most_exact_bytes, Call call);

// sampled_kernels.cpp

// For any other kernel: one for each bandwidth, and otherwise just one. Gradients follow the layers.
std::optional<std::vector<Alignments>> sampled_alignments(Layers layers, std::span<const Geometry> geometries,
                                                          std::span<const Pair> pairs, const AlignmentQuery& query,
                                                          Call call);

}  // namespace layersim
