// The exact median of n² squared distances, without holding them.
//
// A sample of the distances brackets the median. A pass then counts those below the bracket and collects those within
// it. Should the bracket miss or hold too many, further passes narrow it, as in Floyd and Rivest's selection.
#pragma once

#include "passes/grams.hpp"

namespace layersim {

// The search for one layer's median. Give a pass its `filter` and `learn` from the counts, until it has a value.
class MedianSearch {
 public:
  // One for each layer. That works best if the rows are in random order.
  static std::vector<MedianSearch> start(Grams& grams, Call call);
  // Makes as many passes as it takes to find every median.
  static void finish(std::span<MedianSearch> searches, Grams& grams, Call call);

  void learn(DistanceCounts& counts, const DistanceFilter& used);
  // Asks for the distances at the median to be exact, though the pass is in int16. It returns false if the bracket
  // could not hold all those that rounding may put there.
  [[nodiscard]] bool settle_in_int16(std::span<const double> units, std::span<const double> squares);

  std::optional<double> value;
  double estimate = 0;
  double least = 0;  // the least distance seen
  Values typical;    // a few of the distances that are not zero
  DistanceFilter filter;

 private:
  struct Groups;

  MedianSearch(Index n, const DistanceCounts& sample, Index capacity);
  void bracket(DistanceCounts& sample, const Groups& groups);
  void narrow(DistanceCounts& counts, const Groups& groups);
  void aim(double low, double high, double expected);

  double pairs_;
  Index capacity_;
  // The n² distances are n zeros and then each pair twice. These are the two middle places among the pairs.
  std::array<Index, 2> ranks_;
  std::array<std::optional<double>, 2> found_;
};

}  // namespace layersim
