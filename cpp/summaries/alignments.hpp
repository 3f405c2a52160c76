// The inner products of centred kernels: what CKA, HSIC, distance correlation and RSA are made of.
#pragma once

#include "reductions/centring.hpp"
#include "summaries/comparison.hpp"

namespace layersim {

struct Alignments {
  struct OfKernel {
    double trace = 0;      // tr(HKH), unless it is debiased
    double quartic = 0;    // Σ‖x̄‖⁴, for the linear kernel
    double log_scale = 0;  // the true kernel is 2 to this power times the one described
    double noise = 0;      // as in `KernelSums`
  };

  Blocks blocks;
  Values products;  // for each block; a kernel's own is 0 if it is zero within rounding
  std::vector<OfKernel> kernels;
  std::vector<Undefined> unsettled;  // the layers whose products a stream's totals cannot give
  Values errors;                     // of each block's score, if they are estimates

  [[nodiscard]] double product(Index i, Index j) const { return products[blocks.place(i, j)]; }
  void clear(Index kernel) {
    for (Index b = 0; b < blocks.size(); ++b) {
      if (blocks[b][0] == kernel || blocks[b][1] == kernel) products[b] = 0;
    }
  }
};

inline double effective_dimension(double trace, double squared_norm) {
  return squared_norm > 0 ? square(trace) / squared_norm : 1;
}

// The expected cosine between two centred kernels of these effective dimensions, under a shuffle of n samples.
inline double cosine_by_chance(double first, double second, Index n) {
  return std::min(1., std::sqrt(first * second) / as_real(n - 1));
}

// linear.cpp

// If not `normalised`, they may lack the layers' own blocks.
Alignments linear_alignments(Comparison& comparison, bool debiased, bool normalised, Call call);
// Of one layer with itself, to a few digits.
Alignments rough_linear_alignment(const Layer& layer, Call call);
Alignments from_moments(const Moments& moments, Team team);
// ⟨X, Y⟩, not centred.
Alignments feature_alignments(Comparison& comparison, Call call);

// distance_rungs.cpp

// What attempt(layers, rung) gives on the lowest rung that keeps the promise for the query's kernels of distances. The
// layers are framed, and it may be tried on a few of their rows first.
using DistanceAttempt = std::function<std::vector<Alignments>(Layers, Arithmetic)>;
std::vector<Alignments> on_distance_rungs(Layers layers, const Comparison& comparison, const AlignmentQuery& query,
                                          Call call, const DistanceAttempt& attempt);

// kernels.cpp

// A pass whose lines are centred, twice if that cancelled.
struct CentredPass {
  Centred lines;
  std::vector<char> vanishing;  // whether each kernel is zero within rounding
  std::vector<DistanceCounts> counts;

  // Of the kernels from `first` on, numbered like their layers.
  [[nodiscard]] Alignments alignments(const Blocks& blocks, Index count, Index first = 0) const;
};
// Each kernel has one line. Only the first `accurate` ones need to keep the tolerance.
CentredPass centred_pass(Grams& grams, KernelJob job, Index accurate, bool debiased, double tolerance, Call call);

Alignments precomputed_alignments(const Comparison& comparison, bool debiased, Call call);
Alignments distance_alignments(Comparison& comparison, const AlignmentQuery& query, Call call);
Alignments gradient_alignments(const Comparison& comparison, bool debiased, Call call);

// gaussian.cpp

std::vector<Alignments> gaussian_alignments(const Comparison& comparison, const AlignmentQuery& query, Call call);
// 1 / 2σ², in the units of a layer with this exponent.
double gaussian_rate(double bandwidth, bool relative, double median, int exponent);
// Throws Undefined if the median sets no scale.
void require_scale(const Layer& layer, double median, std::span<const double> row_squares);

// dissimilarities.cpp

// Each layer has a geometry of its own.
Alignments dissimilarity_alignments(Layers layers, std::span<const Geometry> geometries, const Blocks& blocks,
                                    bool ranked, Call call);
// Those above the diagonal, row after row, or their centred ranks with ties averaged: a matrix of one row.
Matrix dissimilarities(const Layer& layer, Geometry geometry, bool ranked, Call call);
Kernel::Kind dissimilarity_kind(Geometry geometry);
inline constexpr double cycles_a_rank = 30;
double rank_bytes(Index n, Index layers);
void reserve_ranks(Index n, Index layers, bool divisible, Budget& budget);

}  // namespace layersim
