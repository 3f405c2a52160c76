// The distribution of many squared distances, in bins that widen with their size.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/memory.hpp"

namespace layersim {

// Counts add up in any order, so threads can share the work and still give the same bits.
class Histogram {
 public:
  struct Bin {
    Index count = 0;
    double least = HUGE_VAL, most = 0;
  };

  // A bin is about 2^−precision of its values wide. The first and the last take all that lies beyond the others.
  Histogram(double middle, int precision, Index bins)
      : shift_(fraction_bits - precision), middle_(std::bit_cast<std::int64_t>(middle)), bins_(bins) {}

  void add(std::span<const double> values);
  void add(const Histogram& other);

  [[nodiscard]] Index count() const;
  // The bin of the value that has this share of the others below it.
  [[nodiscard]] const Bin& at(double share) const;

  // For each bin, the share of the values that lie below its middle one, less a half.
  [[nodiscard]] Values centred_ranks() const;
  // The share of the variance of ranks that is lost in bins whose values are not all tied.
  [[nodiscard]] double lost_rank_variance() const;

  // The bits of a positive double rise with it, and nearly as its logarithm does.
  [[nodiscard]] Index place(double value) const {
    const Index steps = (std::bit_cast<std::int64_t>(std::abs(value)) - middle_) >> shift_;
    return std::clamp<Index>(steps + std::ssize(bins_) / 2, 0, std::ssize(bins_) - 1);
  }

 private:
  static constexpr int fraction_bits = 52;
  int shift_;
  std::int64_t middle_;
  std::vector<Bin> bins_;
};

}  // namespace layersim
