// Which products of layers a pass is to make.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/index.hpp"

namespace layersim {

// Pairs of layers (i, j), with i ≤ j and in order.
class Blocks {
 public:
  Blocks() = default;
  // Those of these pairs alone.
  explicit Blocks(std::vector<Pair> pairs) : list_(std::move(pairs)) {
    for (Pair& pair : list_) pair = ordered(pair);
    std::ranges::sort(list_);
    list_.erase(std::unique(list_.begin(), list_.end()), list_.end());  // NOLINT(modernize-use-ranges): for clang 14
  }

  // With each layer's own block too.
  static Blocks with_own(std::span<const Pair> pairs) {
    std::vector<Pair> all;
    all.reserve(3 * pairs.size());
    for (const auto [i, j] : pairs) all.insert(all.end(), {{i, i}, {i, j}, {j, j}});
    return Blocks(std::move(all));
  }

  [[nodiscard]] const std::vector<Pair>& list() const { return list_; }
  [[nodiscard]] Index size() const { return std::ssize(list_); }
  [[nodiscard]] Pair operator[](Index place) const { return list_[place]; }
  [[nodiscard]] bool has(Index i, Index j) const { return std::ranges::binary_search(list_, ordered({i, j})); }
  [[nodiscard]] Index place(Index i, Index j) const {
    return std::ranges::lower_bound(list_, ordered({i, j})) - list_.begin();
  }

  // Whether they serve more than one pair, so that too much work could be done in parts.
  [[nodiscard]] bool divisible() const { return size() > 3; }

  [[nodiscard]] double entries(std::span<const Index> widths) const { return count(widths, 1); }
  // That one row adds to the blocks. Symmetry halves those on the diagonal.
  [[nodiscard]] double terms(std::span<const Index> widths) const { return count(widths, 0.5); }

 private:
  static Pair ordered(Pair pair) { return {std::min(pair[0], pair[1]), std::max(pair[0], pair[1])}; }

  [[nodiscard]] double count(std::span<const Index> widths, double own_share) const {
    double total = 0;
    for (const auto [i, j] : list_)
      total += static_cast<double>(widths[i]) * static_cast<double>(widths[j]) * (i == j ? own_share : 1);
    return total;
  }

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

// The same at 0, ..., count − 1.
template <class Function>
auto each_below(Index count, Function function) {
  std::vector<decltype(function(count))> values;
  values.reserve(count);
  for (Index i = 0; i < count; ++i) values.push_back(function(i));
  return values;
}

// The product of counts, which may be too large for an integer.
template <class... Counts>
constexpr double as_real(Counts... counts) {
  return (static_cast<double>(counts) * ...);
}

constexpr double square(double x) { return x * x; }

}  // namespace layersim
