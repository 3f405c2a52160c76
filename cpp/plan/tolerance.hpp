// Scores to fewer digits: what was asked for, when a shortcut is worth trying, and how its error is bounded.
// docs/large.md describes the methods.
#pragma once

#include <cmath>
#include <cstdint>

#include "plan/blocks.hpp"

namespace layersim {

struct Tolerance {
  double allowed = 0;  // how far a score may be from the exact one; 0 asks for that
  std::uint64_t seed = 0;

  explicit operator bool() const { return allowed > 0; }
};

// What a shortcut may spend, in shares of the exact way's time: on finding out whether it suits the data, which is lost
// if it does not, and in all.
inline constexpr double most_to_try = 0.06, most_to_spend = 0.6;

// The tolerances that a heat map needs, which are suggested where none was asked for.
inline constexpr double usual_tolerance = 1e-3, usual_overlap_tolerance = 5e-3;

// The most that rounding may move a score of a stream that has a tolerance, and keeps its layers whole.
inline constexpr double most_stream_rounding = 2e-4;

// An event that is expected this many times goes unseen in 1% of samples.
inline constexpr double unseen_count = 4.6;

// Independent deviations of mean zero, whose squares add up to the variance of an estimate.
class Deviations {
 public:
  void add(double deviation) {
    ++count_;
    squares_ += square(deviation);
    fourth_powers_ += square(square(deviation));
  }
  [[nodiscard]] double variance() const { return squares_; }

  // How many standard errors bound the true error in over 99% of samples. A variance that rests on a few large
  // deviations is itself uncertain, so this is Student's quantile, with Satterthwaite's degrees of freedom.
  [[nodiscard]] double quantile() const {
    constexpr double z = 2.9;  // leaves 0.4% of a normal distribution
    if (squares_ == 0) return z;
    const double inverse = std::max(1 / count_, (fourth_powers_ / square(squares_) - 1 / count_) / 2);
    // The Cornish–Fisher series in the inverse of the degrees of freedom.
    return z * (1 + inverse * (z * z + 1) / 4 + square(inverse) * (5 * square(z * z) + 16 * z * z + 3) / 96);
  }
  [[nodiscard]] double bound() const { return quantile() * std::sqrt(squares_); }

 private:
  double count_ = 0, squares_ = 0, fourth_powers_ = 0;
};

}  // namespace layersim
