// Each layer's exact nearest neighbours: what two layers' lists share, and the spectrum of one's graph.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// Of any layer.
NeighborLists neighbors_of(const Layer& layer, Index k, Geometry geometry, Call call);
NeighborLists ordered_neighbors_of(const Layer& layer, Index k, Geometry geometry, Call call);

// The lists that a query needs, if any.
std::optional<Search> search_of(const Query& query);
// Plans one search of each layer for all the queries that have the same geometry.
void share_searches(std::span<const Query> queries, Comparison& comparison);

// Gives one query the lists of a comparison's layers, from a shared search if there is one.
class Searches {
 public:
  // Reserves the memory of shared lists, and of those of so many layers that the caller will hold.
  Searches(Search wanted, Comparison& comparison, Index held, Budget& budget);
  // Different layers may be asked for from different threads.
  [[nodiscard]] NeighborLists of(const Layer& layer, Call call) const;

 private:
  Search wanted_;
  SharedSearch* shared_ = nullptr;
};

SharedNeighbors shared_between(const NeighborLists& first, const NeighborLists& second, bool per_sample);

// How many samples' neighbours usually settle their mean overlap to within this.
Index usual_queries(double allowed, Index n);

Values graph_spectrum(const Layer& layer, const NeighborQuery& query, Call call);

}  // namespace layersim
