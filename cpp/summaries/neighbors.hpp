// Each layer's exact nearest neighbours: what two layers' lists share, and the spectrum of one's graph.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// Of any layer.
NeighborLists neighbors_of(const Layer& layer, Index k, Geometry geometry, Call call);

SharedNeighbors shared_between(const NeighborLists& first, const NeighborLists& second, bool per_sample);

// How many samples' neighbours usually settle their mean overlap to within this.
Index usual_queries(double allowed, Index n);

Values graph_spectrum(const Layer& layer, const NeighborQuery& query, Call call);

}  // namespace layersim
