#include "reductions/centring.hpp"

namespace layersim {
namespace {

Pair ordered(Index a, Index b) { return {std::min(a, b), std::max(a, b)}; }

// How large the values were from which a kernel's offset was taken.
double size_before_offset(const Kernel& kernel) {
  const double offset = kernel.offsets[0];
  if (kernel.kind != Kernel::Kind::gaussian) return offset;
  // Near 1, it is found as exp − 1; and the exponent's error is magnified.
  return offset * ((offset < 0.5 ? 1 : 0) + kernel.rate * kernel.floor);
}

}  // namespace

Centred::Centred(KernelSums sums, std::span<const Kernel> kernels, std::span<const Pair> pairs, bool debiased)
    : rows_(std::move(sums.row_sums)),
      diagonals_(std::move(sums.diagonals)),
      debiased_(debiased),
      n_(rows_.columns),
      row_divisor_(static_cast<double>(debiased ? n_ - 2 : n_)),
      total_divisor_(static_cast<double>(debiased ? n_ - 1 : n_)) {
  for (std::size_t k = 0; k < pairs.size(); ++k) above_[ordered(pairs[k][0], pairs[k][1])] = sums.products[k];
  lines_.reserve(rows_.rows);
  for (const Kernel& kernel : kernels) {
    for (std::size_t m = 0; m < kernel.offsets.size(); ++m) {
      double* rows = rows_.row(std::ssize(lines_));
      double* diagonal = diagonals_.row(std::ssize(lines_));
      const double offsets = std::min(size_before_offset(kernel) * static_cast<double>(n_), 1e100);
      const double size = offsets * offsets + dot(diagonal, diagonal, n_) / 100;

      // A Gaussian kernel's first line is 1 on the diagonal.
      const double constant = (m == 0 && kernel.kind == Kernel::Kind::gaussian ? 1 : 0) - kernel.offsets[m];
      for (Index i = 0; i < n_; ++i) diagonal[i] += constant;
      for (Index i = 0; i < n_ && m == 0 && !kernel.effects.empty(); ++i) diagonal[i] -= 2 * kernel.effects[i];
      for (Index i = 0; i < n_ && !debiased; ++i) rows[i] += diagonal[i];
      lines_.push_back({total_of(rows, n_), total_of(diagonal, n_), size});
    }
  }
}

double Centred::uncentred(Index a, Index b) const {
  const double above = above_.at(ordered(a, b));
  return 2 * above + (debiased_ ? 0 : dot(diagonals_.row(a), diagonals_.row(b), n_));
}

double Centred::product(Index a, Index b) const {
  const double totals = lines_.at(a).total * lines_.at(b).total / total_divisor_;
  return uncentred(a, b) - (2 * dot(rows_.row(a), rows_.row(b), n_) - totals) / row_divisor_;
}

double Centred::trace(Index line) const { return lines_.at(line).trace - lines_[line].total / static_cast<double>(n_); }

std::vector<double> Centred::effects(Index line) const {
  const double shared = lines_.at(line).total / (2 * total_divisor_);
  std::vector<double> effects(n_);
  for (Index i = 0; i < n_; ++i) effects[i] = (rows_.row(line)[i] - shared) / row_divisor_;
  return effects;
}

}  // namespace layersim
