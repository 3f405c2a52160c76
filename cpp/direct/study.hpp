// The direct route scores small work in one call, where planning it step by step in Python would take longer than the
// arithmetic. It makes the engine's usual passes, and has no second plan: whatever is undefined, ill-conditioned or
// cancels, it declines, and the general routes then find the remedy or the cause.
#pragma once

#include <exception>
#include <optional>

#include "reductions/moments.hpp"
#include "solve/canonical.hpp"
#include "solve/tolerances.hpp"

namespace layersim::direct {

struct Declined : std::exception {};

inline void expect(bool ordinary) {
  if (!ordinary) throw Declined();
}

// Larger grids gain nothing here.
inline constexpr std::size_t most_pairs = 1024;

// The most work to take on. Planning in Python costs the general routes about a fifth of this.
inline double affordable_cycles(Index layers) { return 1.5e6 * static_cast<double>(std::min<Index>(layers + 1, 16)); }

// clang-format off
enum class Measure : std::uint8_t {
  cka, hsic, gradient_cka, distance_correlation,                           // alignment.cpp
  cca, cca_r2, svcca, svcca_r2, pwcca, regression_r2, procrustes,          // canonical.cpp
  cosine, rsa, neighborhood_overlap                                        // scores.cpp
};
// clang-format on

// What is done to each row first: nothing, unit length, or zero mean and unit length.
enum class Metric : std::uint8_t { euclidean, cosine, correlation };

// A measure with its checked options.
struct Question {
  Measure measure = Measure::cka;
  bool debiased = false;
  double bandwidth = 0;  // of an RBF kernel, or 0 for the linear one
  Cut cut;
  Index k = 0;
  Metric metric = Metric::euclidean;
  bool ranked = false;            // Spearman's RSA, and not Pearson's
  bool weighs_by_length = false;  // so that outliers can decide the score

  [[nodiscard]] bool is_linear() const { return measure <= Measure::hsic && bandwidth == 0; }
  [[nodiscard]] bool is_canonical() const { return measure >= Measure::cca && measure <= Measure::procrustes; }
};

// Layers on the same samples, and the pairs of them to score. A study of a stream's totals has no layers.
struct Study {
  std::span<const Source> layers, gradients;
  std::span<const Pair> pairs;
  Index n = 0;
  bool in_double = false;

  [[nodiscard]] Arithmetic arithmetic() const { return in_double ? Arithmetic::float64 : Arithmetic::float32; }
  [[nodiscard]] Tolerances tolerances() const { return layersim::tolerances(in_double); }
};

// Each list is by pair or by layer, and is empty if the measure has no such figure.
struct Answer {
  std::vector<double> values;
  std::vector<double> chance;                // NaN where it is not known
  std::vector<double> linear_chance;         // stands in for that; empty if it cannot be high
  std::vector<double> effective_rows;        // by layer: (Σ‖x̄‖²)² / Σ‖x̄‖⁴
  std::vector<Index> ranks;                  // by layer, and 0 for one that needs no basis
  std::vector<std::vector<Index>> outliers;  // by layer: the first few, if they decide the score
};

// The products of layers (i, j), with i ≤ j and in order, that some pairs need.
class Blocks {
 public:
  // Which layers of each pair are also multiplied by themselves.
  enum class Own : std::uint8_t { neither, second, both };

  explicit Blocks(std::span<const Pair> pairs, Own own = Own::both) {
    list_.reserve(3 * pairs.size());
    for (const auto [i, j] : pairs) {
      if (own == Own::both) list_.push_back({i, i});
      list_.push_back({std::min(i, j), std::max(i, j)});
      if (own != Own::neither) list_.push_back({j, j});
    }
    std::ranges::sort(list_);
    list_.erase(std::unique(list_.begin(), list_.end()), list_.end());  // NOLINT(modernize-use-ranges): for clang 14
  }

  [[nodiscard]] const std::vector<Pair>& list() const { return list_; }
  [[nodiscard]] bool has_own(Index i) const { return std::ranges::binary_search(list_, Pair{i, i}); }
  [[nodiscard]] Index place(Index i, Index j) const {
    return std::ranges::lower_bound(list_, Pair{std::min(i, j), std::max(i, j)}) - list_.begin();
  }

 private:
  std::vector<Pair> list_;
};

// The values of a function at each of some items.
template <class Items, class Function>
auto each(const Items& items, Function function) {
  std::vector<decltype(function(*std::begin(items)))> values;
  values.reserve(std::size(items));
  for (const auto& item : items) values.push_back(function(item));
  return values;
}

}  // namespace layersim::direct
