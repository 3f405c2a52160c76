// What can be asked of each of the four summaries, and the cell that it gives for a pair of layers. A measure is a
// formula over such a cell. The core knows no measure by name.
#pragma once

#include <variant>

#include "passes/layer.hpp"
#include "solve/canonical.hpp"

namespace layersim {

// A cell's `chance` is what its main figure would come to for unrelated layers, or NaN if that is not known.

struct MomentQuery {};

// In units of each layer's own, which only a ratio is free of.
struct CrossMoments {
  Index n;
  Matrix cross;                          // Σ x̄ ȳᵀ
  Values first_squares, second_squares;  // each column's Σ x̄²
};

// The correlations between the units of two layers, from their moments. A constant unit's are 0.
struct MatchQuery {
  bool whole = false;  // all of them, and not only each unit's best
};

struct UnitCorrelations {
  std::vector<Index> indices;  // of the second layer's best unit for each of the first, or −1 for a constant one
  Values best;
  Matrix all;  // in place of those
};

// Ridge regressions of the first layer on the second, each scored on the fold that it left out.
struct PredictionQuery {
  Values alphas;  // in increasing order, or none for those that follow the predictors' scale
  Index folds = 0;
  std::vector<Index> fold_of_row;  // if the folds are not consecutive and even
};

struct Predictions {
  Matrix correlations, r2;  // folds × targets, with NaN where a target is constant in a fold
  Values alphas;            // that each fold chose
  bool at_floor = false;    // whether one is the least α that the rounding of nearly singular predictors allows
};

// Either σ itself, or σ over the median distance.
struct Bandwidths {
  Values values;
  bool relative = true;
  bool operator==(const Bandwidths&) const = default;
};

struct AlignmentQuery {
  // "features" stands for the layers themselves, not centred, in place of any kernel.
  enum class Kind : std::uint8_t { linear, rbf, precomputed, distance, gradient, dissimilarity, features };

  Kind kind = Kind::linear;
  bool debiased = false;
  Bandwidths bandwidths;               // of the RBF kernel, each of which gives a summary of its own
  std::array<Geometry, 2> geometry{};  // of each side's dissimilarities
  bool ranked = false;                 // whether those are replaced by their ranks
  bool normalised = true;              // whether the formula divides by the kernels' norms; if not, it gets none
  bool rooted = false;                 // whether it takes a square root, which magnifies errors near 0

  bool operator==(const AlignmentQuery&) const = default;
};

// Of two centred kernels K and L.
struct Alignment {
  Index n;
  double cross, first, second;  // ⟨K, L⟩, ‖K‖² and ‖L‖², with each kernel in units of its own
  double log_scale;             // the true ⟨K, L⟩ is `cross` times 2 to this power
  bool debiased;
  double chance;  // of their cosine
};

// Its cell is the Alignment of the signs of the differences between dissimilarities. It is a query of its own, since
// nothing that holds for sums over pairs of samples holds for it.
struct ConcordanceQuery {
  std::array<Geometry, 2> geometry{};
};

struct AngleQuery {};

// Of the angle between each sample's two rows, summed over the samples.
struct RowAngles {
  Index n;
  double cosines, angles;
};

// How to turn a layer into a basis.
struct Reduction {
  enum class Kind : std::uint8_t {
    none,        // leaves it as it is
    span,        // an orthonormal basis of its columns
    components,  // one of its leading principal components
    ridge,       // whitens its regularised covariance
    shrinkage,   // likewise, with a ridge that is a share of the total variance, and finds no rank
  };

  Kind kind = Kind::none;
  Cut cut;
  double ridge = 0;
  bool centred = true;

  [[nodiscard]] bool whitens() const { return kind != Kind::none; }
  [[nodiscard]] bool has_rank() const { return whitens() && kind != Kind::shrinkage; }
  [[nodiscard]] bool orthonormal() const { return kind == Kind::span || kind == Kind::components; }
  bool operator==(const Reduction&) const = default;
};

struct SubspaceQuery {
  // What to find of the product of two bases. Each of the first three costs several times the one before.
  enum class Figure : std::uint8_t {
    squared_norm,
    singular_values,
    projection_weights,
    rotated_distance,  // ‖X − YR‖ for layers of unit norm, and the best rotation R
    kernel_distance,   // ‖XXᵀ − YYᵀ‖ for the bases
  };

  std::array<Reduction, 2> reductions;  // of a pair's first and second layer
  Figure figure = Figure::singular_values;

  bool operator==(const SubspaceQuery&) const = default;
};

// Of the product of two layers' bases. Between orthonormal ones, its singular values are the canonical correlations.
struct BasisProduct {
  Index n;
  Index count;                       // of its singular values: the smaller rank
  double first_trace, second_trace;  // each layer's Σ‖x̄‖², in the units of a basis that leaves it as it is
  double squared_norm, nuclear_norm;
  Values values, weights;  // in a grid, only the sum of the values may keep the promise
  double chance;  // of the mean value, or else of the share of the smaller basis, or of the first layer, that is shared
  Index widest;   // the number of features in the wider layer
  double squared_distance;
};

struct NeighborQuery {
  Index k = 0;
  Geometry geometry = Geometry::euclidean;
  bool per_sample = false;
  Index degree = 0;  // if set, the cells are the graphs' spectra up to this degree, and the rows need not be paired
  std::uint64_t seed = 0;

  bool operator==(const NeighborQuery&) const = default;
};

struct SharedNeighbors {
  Index n, k;     // with a tolerance, n counts only the samples whose neighbours were found
  double shared;  // summed over the samples
  Values counts;  // for each sample, if asked for
  double chance;  // of shared / (n k)
};

// tr Tₘ(A) / n for each layer's neighbour graph: see solve/graph_spectrum.hpp.
struct GraphSpectra {
  Values first, second;
};

// The lists to find of each layer.
struct Search {
  Index k = 0;
  Geometry geometry = Geometry::euclidean;
  bool ordered = false;  // nearest first, with their distances
};

// More of the links from each sample to its neighbours than how many two layers share. It is a query of its own, so
// that no shortcut for that number can answer it.
struct LinkQuery {
  enum class Figure : std::uint8_t {
    counts,   // SharedLinks
    places,   // SharedLinks, with their agreement
    cosines,  // the Alignment of the layers' cosines on the links that they share
    ranks,    // LinkRanks
  };

  Figure figure = Figure::counts;
  Index k = 0;
  Geometry geometry = Geometry::euclidean;

  [[nodiscard]] Search search() const { return {k, geometry, figure == Figure::places || figure == Figure::cosines}; }
};

// Each array has an entry for the samples that share 0, 1, ..., k neighbours.
struct SharedLinks {
  Index n, k;
  Values samples;    // how many there are
  Values agreement;  // Σ 2 / ((1 + |r − r′|)(r + r′)) over their shared neighbours, at places r and r′ from 1
};

// Of the first layer's neighbours, among all of a sample's neighbours in the second layer.
struct LinkRanks {
  Index n;
  double mean;  // from 1
};

// It is empty for a pair with an undefined layer.
using Cell = std::variant<std::monostate, CrossMoments, Alignment, BasisProduct, SharedNeighbors, GraphSpectra,
                          SharedLinks, LinkRanks, UnitCorrelations, Predictions, RowAngles>;

struct Query {
  std::variant<MomentQuery, AlignmentQuery, SubspaceQuery, NeighborQuery, LinkQuery, MatchQuery, PredictionQuery,
               ConcordanceQuery, AngleQuery>
      summary;
  // What could make the measure mislead, and so is to be checked.
  bool own_chance = false;        // its chance level is that of its cells
  bool inflates = false;          // where it is not, many features raise its score as they do linear CKA's
  bool weighs_by_length = false;  // a few long rows can decide it
  Tolerance tolerance{};
};

// What a query reads, from least to most.
enum class Needs : std::uint8_t { angles, norms, blocks, samples };
Needs needs_of(const Query& query);
// Whether the moments of sketched rows can answer it.
bool serves_sketches(const Query& query);

}  // namespace layersim
