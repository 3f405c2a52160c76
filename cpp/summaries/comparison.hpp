// Layers, the pairs of them to score, and the sums that several measures can share.
#pragma once

#include "passes/passes.hpp"
#include "solve/tolerances.hpp"
#include "summaries/queries.hpp"

namespace layersim {

struct Alignments;
class Subspaces;

// A search that serves several queries. A layer's lists are empty until the first of them asks.
struct SharedSearch {
  Search search;
  std::vector<NeighborLists> by_layer;
};

struct Comparison {
  Comparison(std::vector<Layer> all_layers, std::vector<Pair> all_pairs, bool precision_is_double)
      : layers(std::move(all_layers)),
        pairs(std::move(all_pairs)),
        blocks(Blocks::with_own(pairs)),
        n(layers[0].rows),
        in_double(precision_is_double || !std::ranges::all_of(layers, &Layer::narrow)) {}

  static Comparison of_stream(std::shared_ptr<const Totals> totals, std::vector<Pair> pairs, bool in_double);

  std::vector<Layer> layers, gradients;  // each layer's number is its place here
  std::vector<Pair> pairs;
  Blocks blocks;
  Index n;
  bool in_double;

  // Set for a stream, whose layers have a shape and no rows.
  std::shared_ptr<const Totals> totals;
  std::vector<Values> noise;
  std::vector<Sketch> sketches;  // if the totals are of sketched rows

  // Set if several queries are to come: the most that any of them needs of the moments.
  std::optional<Needs> shared;

  // What earlier queries found.
  std::shared_ptr<const Moments> kept_moments;
  std::vector<std::pair<AlignmentQuery, std::shared_ptr<const std::vector<Alignments>>>> kept_alignments;
  std::vector<std::shared_ptr<const Subspaces>> kept_subspaces;
  std::vector<SharedSearch> shared_searches;
  AngleSums kept_angles;
  Values dimensions;  // tr(K)² / ‖K‖² of each layer's linear kernel, or 0 where it is not known

  [[nodiscard]] Index size() const { return std::ssize(layers); }
  [[nodiscard]] bool rereadable() const { return !totals; }
  [[nodiscard]] double tolerance() const { return tolerances(in_double).score; }

  // Exact, of the layers' own features: all the blocks, or at least these.
  std::shared_ptr<const Moments> moments(const Blocks& wanted, Call call);
  // Of some of the pairs, with random errors of this relative size in the moments. How far a score moves shows how well
  // they settle it.
  Comparison jittered(std::vector<Pair> some, double size, std::uint64_t seed, Call call);
  void note_dimension(Index layer, double dimension);
};

// What the caller must be told beside the cells.
struct Notes {
  std::vector<Undefined> undefined;
  std::array<std::vector<Index>, 2> ranks;  // of each layer as the first and as the second of a pair, or 0
  Values conditions;                        // of each layer that was whitened
  Values errors;                            // of each pair's score, if a shortcut was taken

  // Only where they would make a score mislead:
  std::vector<std::pair<Pair, double>> linear_chance;          // in place of a chance level
  std::vector<std::pair<Index, double>> effective_rows;        // (Σ‖x̄‖²)² / Σ‖x̄‖⁴
  std::vector<std::pair<Index, std::vector<Index>>> outliers;  // the first few
  bool misleads = false;

  [[nodiscard]] bool defines(Index layer) const {
    return std::ranges::find(undefined, layer, &Undefined::layer) == undefined.end();
  }
};

struct Summary {
  std::vector<Cell> cells;  // one for each pair
  Notes notes;
  // For the caveats, where the summary knows them:
  Values effective_rows;  // by layer
  Values kernel_chance;   // by pair: that of CKA with the kernel in use
};

// One summary for each bandwidth, and otherwise just one. It throws Undefined for a layer that spoils a whole pass.
std::vector<Summary> summarise(const Query& query, Comparison& comparison, Call call);

// The same for each kind, without caveats.
std::vector<Summary> summarise(const MomentQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const MatchQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const PredictionQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const AlignmentQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const ConcordanceQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const AngleQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const SubspaceQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const NeighborQuery& query, Comparison& comparison, Call call);
std::vector<Summary> summarise(const LinkQuery& query, Comparison& comparison, Call call);

inline std::vector<Summary> only(Summary summary) {
  std::vector<Summary> summaries;
  summaries.push_back(std::move(summary));
  return summaries;
}

// Refuses a query about one pair of layers with n rows, or `at_least` so many, before they exist. Work that can be
// tiled to any size passes.
void admit(const Query& query, Index n, Pair widths, bool at_least, Call call);

}  // namespace layersim
