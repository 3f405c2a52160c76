#include "solve/rotations.hpp"

#include <numeric>
#include <stdexcept>

#include "kernels/simd.hpp"

namespace layersim {

Rotations::Rotations(const Tridiagonal& form, Team team) : order_(form.diagonal.size()) {
  constexpr Index most_sweeps_a_value = 60;  // it takes fewer than two on average
  const Index n = std::ssize(order_);
  // Scaled to about 1, so that no square below overflows, and none that matters underflows.
  double largest = 0;
  for (Index i = 0; i < n; ++i) largest = std::max({largest, std::abs(form.diagonal[i]), std::abs(form.left[i])});
  const double scale = largest > 0 ? 1 / largest : 0;
  std::vector<double> diagonal(n);
  std::vector<double> right(n);
  for (Index i = 0; i < n; ++i) {
    diagonal[i] = scale * form.diagonal[i];
    right[i] = i + 1 < n ? scale * form.left[i + 1] : 0;
  }

  // Beside the rounding of its neighbours on the diagonal, or of the largest entry.
  const auto negligible = [&](Index i) {
    return std::abs(right[i]) <= 0x1p-52 * std::max(std::abs(diagonal[i]) + std::abs(diagonal[i + 1]), 0.25);
  };
  for (Index first = 0; first < n;) {
    Index last = first;
    while (last + 1 < n && !negligible(last)) ++last;
    right[last] = 0;
    if (last == first) {
      ++first;
      team.check();
    } else if (std::ssize(sweeps_) < most_sweeps_a_value * n) {
      sweep({first, last}, diagonal, right);
    } else {
      throw std::runtime_error("the eigenvalues did not converge");
    }
  }
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](Index i) { return std::pair(-diagonal[i], i); });
}

void Rotations::sweep(Range block, std::vector<double>& diagonal, std::vector<double>& right) {
  const auto [first, last] = block;
  const double slope = (diagonal[first + 1] - diagonal[first]) / (2 * right[first]);
  const double shift = diagonal[first] - right[first] / (slope + std::copysign(std::sqrt(slope * slope + 1), slope));
  double target = diagonal[last] - shift;  // the entry into which the bulge is turned
  double moved = 0;                        // what the last rotation took from the next diagonal entry
  Rotation turn{1, 1};
  for (Index i = last - 1; i >= first; --i) {
    const double bulge = turn.sine * right[i];
    const double coupling = turn.cosine * right[i];
    const double squared = bulge * bulge + target * target;
    const double length = squared > 0x1p-900 ? std::sqrt(squared) : std::hypot(bulge, target);
    right[i + 1] = length;
    turn = length > 0 ? Rotation{target / length, bulge / length} : Rotation{1, 0};
    rotations_.push_back(turn);
    const double below = diagonal[i + 1] - moved;
    const double mixed = (diagonal[i] - below) * turn.sine + 2 * turn.cosine * coupling;
    moved = turn.sine * mixed;
    diagonal[i + 1] = below + moved;
    target = turn.cosine * mixed - coupling;
  }
  diagonal[first] -= moved;
  right[first] = target;
  right[last] = 0;
  sweeps_.push_back(block);
}

// The matrix of eigenvectors is the product of all the rotations, so a column of it is a unit vector turned by each
// of them from the last to the first.
void Rotations::eigenvectors(Range wanted, double* out) const {
  constexpr Index lanes = width<double>;
  const Index n = std::ssize(order_);
  auto* const vectors = reinterpret_cast<Vec<double>*>(out);
  std::fill_n(vectors, together * n, Vec<double>{});
  for (Index k = 0; k < wanted.size(); ++k) vectors[k / lanes * n + order_[wanted.begin + k]][k % lanes] = 1;

  const Rotation* turn = rotations_.data() + rotations_.size();
  for (Index s = std::ssize(sweeps_) - 1; s >= 0; --s) {
    const Range block = sweeps_[s];
    Vec<double> upper[together];
    unrolled<together>([&](int k) { upper[k] = vectors[k * n + block.begin]; });
    for (Index i = block.begin; i < block.end; ++i) {
      const Rotation each = *--turn;
      unrolled<together>([&](int k) {
        const Vec<double> lower = vectors[k * n + i + 1];
        vectors[k * n + i] = each.cosine * upper[k] + each.sine * lower;
        upper[k] = each.cosine * lower - each.sine * upper[k];
      });
    }
    // Subnormal numbers are slow.
    unrolled<together>(
        [&](int k) { vectors[k * n + block.end] = magnitude(upper[k]) < 1e-100 ? Vec<double>{} : upper[k]; });
  }
}

}  // namespace layersim
