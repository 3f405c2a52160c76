#include "reductions/centring.hpp"

#include "kernels/simd.hpp"

namespace layersim {
namespace {

Pair ordered(Index a, Index b) { return {std::min(a, b), std::max(a, b)}; }

// How large the values were from which a kernel's offset was taken.
double size_before_offset(const Kernel& kernel) {
  const double offset = kernel.offsets[0];
  if (kernel.kind != Kernel::Kind::gaussian) return offset;
  // Near 1, it is found as exp − 1; and the exponent's error is magnified.
  constexpr double near_one = 0.5;
  return offset * ((offset < near_one ? 1 : 0) + kernel.rate * kernel.floor);
}

}  // namespace

Centred::Centred(KernelSums sums, std::span<const Kernel> kernels, std::span<const Pair> pairs, bool debiased)
    : rows_(std::move(sums.row_sums)),
      diagonals_(std::move(sums.diagonals)),
      noise_(std::move(sums.noise)),
      debiased_(debiased),
      n_(rows_.columns),
      centring_(n_, debiased) {
  constexpr double most_offsets = 1e100;  // whose square is finite
  // An entry is rounded relative to its rows' lengths, whose squares are the diagonal. That needs less of a margin.
  constexpr double diagonal_discount = 100;
  above_.reserve(pairs.size());
  for (std::size_t k = 0; k < pairs.size(); ++k)
    above_.emplace_back(ordered(pairs[k][0], pairs[k][1]), sums.products[k]);
  std::ranges::sort(above_);
  lines_.reserve(rows_.rows);
  for (const Kernel& kernel : kernels) {
    for (std::size_t m = 0; m < kernel.offsets.size(); ++m) {
      double* rows = rows_.row(std::ssize(lines_));
      double* diagonal = diagonals_.row(std::ssize(lines_));
      const double offsets = std::min(size_before_offset(kernel) * static_cast<double>(n_), most_offsets);
      const double size = offsets * offsets + dot(diagonal, diagonal, n_) / diagonal_discount;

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
  const double above = std::ranges::lower_bound(above_, ordered(a, b), {}, &std::pair<Pair, double>::first)->second;
  return 2 * above + (debiased_ ? 0 : dot(diagonals_.row(a), diagonals_.row(b), n_));
}

double Centred::product(Index a, Index b) const {
  return centring_.product(uncentred(a, b), dot(rows_.row(a), rows_.row(b), n_), lines_[a].total * lines_[b].total);
}

double Centred::trace(Index line) const { return lines_.at(line).trace - lines_[line].total / static_cast<double>(n_); }

std::vector<double> Centred::effects(Index line) const {
  std::vector<double> effects(n_);
  for (Index i = 0; i < n_; ++i) effects[i] = centring_.effect(rows_(line, i), lines_[line].total);
  return effects;
}

void centre_matrix(double* matrix, Index side, bool debiased, Team team) {
  constexpr Index rows_a_task = 64;
  constexpr double cycles_an_entry = 0.3;
  const Range all{0, side};
  const auto each_row = [&](auto visit) {
    team.sized_for(cycles_an_entry * static_cast<double>(side * side))
        .for_each(all.pieces(rows_a_task), [&](Index task) {
          const Range rows = all.piece(task, rows_a_task);
          for (Index i = rows.begin; i < rows.end; ++i) visit(i, matrix + i * side);
        });
  };
  std::vector<double> effects(side);
  each_row([&](Index i, double* row) {
    if (debiased) row[i] = 0;
    effects[i] = total_of(row, side);
  });
  const double total = total_of(effects.data(), side);
  for (double& effect : effects) effect = Centring(side, debiased).effect(effect, total);
  each_row([&](Index i, double* __restrict row) {
    for (Index j = 0; j < side; ++j) row[j] -= effects[i] + effects[j];
    if (debiased) row[i] = 0;
  });
}

}  // namespace layersim
