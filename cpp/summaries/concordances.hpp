// How alike two layers order the dissimilarities of their samples: the alignment of the signs of their differences.
#pragma once

#include <map>

#include "reductions/concordance.hpp"
#include "summaries/comparison.hpp"

namespace layersim {

class Concordances {
 public:
  Concordances(const ConcordanceQuery& query, const Comparison& comparison, Call call);

  [[nodiscard]] const Notes& notes() const { return notes_; }
  // With the second layer's samples in this order, if one is given.
  [[nodiscard]] Cell cell(Pair pair, std::span<const Index> order, Team team) const;

 private:
  std::array<Geometry, 2> geometry_;
  Index n_;
  std::map<std::pair<Index, Geometry>, Ordering> orderings_;
  Notes notes_;
};

// Refuses to order all the pairs of n samples in so many layers, if that would not fit.
void reserve_orderings(Index n, Index layers, bool divisible, Budget& budget);

}  // namespace layersim
