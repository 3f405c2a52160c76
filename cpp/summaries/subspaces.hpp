// The bases of several layers, and the products of pairs of them: what the CCA family is made of.
#pragma once

#include <deque>
#include <map>

#include "plan/routes.hpp"
#include "summaries/bases.hpp"

namespace layersim {

class Subspaces {
 public:
  // From the comparison, if an earlier query left them there.
  static std::shared_ptr<const Subspaces> of(const SubspaceQuery& query, Comparison& comparison, Call call);
  // Unless the pairs are `crossed` now, their products are left to be made later.
  Subspaces(const SubspaceQuery& query, Tolerances limits, Comparison& comparison, Call call, bool crossed = true);

  // With the products between layers in int16 wherever that keeps the promise, or nothing if it is unlikely to pay.
  static std::optional<Summary> rough_summary(const SubspaceQuery& query, Comparison& comparison, Call call);

  [[nodiscard]] const Basis& basis(Pair pair, Index side) const { return bases_[places_[side][pair[side]]]; }
  [[nodiscard]] bool defines(Pair pair) const { return !basis(pair, 0).undefined && !basis(pair, 1).undefined; }
  [[nodiscard]] Notes notes() const;
  // A cell for each of the comparison's pairs.
  [[nodiscard]] Summary summary(SubspaceQuery::Figure figure, const Comparison& comparison, Call call) const;
  // About how long the decomposition of a product of bases takes.
  [[nodiscard]] double cycles() const { return cycles_; }

  // The first layer's basis, transposed, times the second's.
  [[nodiscard]] Matrix cosines(Pair pair, Team team) const;
  // The first basis's, which projection weights need.
  [[nodiscard]] Matrix loadings(Index layer, Call call) const;
  // `between` is the product of the pair's bases, or what stands for it under a shuffle.
  [[nodiscard]] BasisProduct cell(Pair pair, const View& between, SubspaceQuery::Figure figure,
                                  const Matrix& first_loadings, Team team) const;
  [[nodiscard]] BasisProduct cell(Pair pair, SubspaceQuery::Figure figure, const Matrix& first_loadings,
                                  Team team) const;

  // For each layer of the pair, the weights on its features that give the canonical variables, in its units. The
  // largest entry in each column of the first is positive.
  [[nodiscard]] std::array<Matrix, 2> canonical_weights(Pair pair, Call call) const;

 private:
  void find_bases(std::vector<BasisFinder> finders, const Comparison& comparison, Call call);
  // One more pass, for these pairs.
  void cross_exactly(std::span<const Pair> pairs, Call call);
  struct Crossing;
  [[nodiscard]] Crossing crossing_of(std::span<const Pair> pairs) const;
  void keep(const Crossing& crossing, Moments moments);
  // The product of the pair's coordinates.
  [[nodiscard]] View cross(Pair pair) const;

  // rough_subspaces.cpp
  class Noise;

  // basis_distances.cpp
  [[nodiscard]] double squared_distance(Pair pair, const View& between, SubspaceQuery::Figure figure, Team team) const;
  // Whether that one is too small for its rounding.
  [[nodiscard]] bool cancels(Pair pair, SubspaceQuery::Figure figure, double squared) const;
  [[nodiscard]] double squared_distance_of_rows(Pair pair, SubspaceQuery::Figure figure, const Comparison& comparison,
                                                Call call) const;

  std::array<Reduction, 2> reductions_;
  Tolerances limits_;
  Index n_;
  double cycles_ = 0;
  std::vector<Basis> bases_;
  std::array<std::vector<Index>, 2> places_;  // of each layer's basis on each side, or −1
  std::shared_ptr<const Moments> moments_;    // of the layers that are not wide,
  std::vector<Index> narrow_places_;          // with each layer's place in them, or −1
  std::deque<Moments> later_moments_;
  std::map<Pair, View> crossed_;  // the blocks of those, which take the place of any in `moments_`
};

// What a pass must read for some pairs.
struct Subspaces::Crossing {
  std::vector<Pair> pairs, links;  // of layers, and of places in `layers`
  std::vector<const Basis*> bases;
  std::vector<Layer> layers;
  std::vector<ColumnStats> units;  // that the bases' weights expect
};

// The side of the matrix that a layer's basis is found from.
constexpr Index decomposed_size(Index n, Index width) { return is_wide(n, width) ? n : width; }

// Refuses to decompose so many layers of up to `size` dimensions, if that would not fit.
void reserve_decompositions(Index size, Index bases, Index pairs, bool rereadable, Call call);

}  // namespace layersim
