#include "plan/routes.hpp"
#include "reductions/centring.hpp"
#include "reductions/permuted.hpp"
#include "resampling/resampling.hpp"
#include "summaries/matrices.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

// The median of a resample is taken to move as the mean of this central share of the distances does. The median itself
// moves in jumps, which would pass for interactions between blocks.
constexpr double central_share = 0.1;
constexpr double nudge = 1e-4;  // of σ², for derivatives

double inner_product(const Matrix& a, const Matrix& b) {
  return total(each_below(a.rows, [&](Index i) { return inner(a[i], b[i]); }));
}

// Both layers' centred matrices, each in units of its own.
struct CentredKernels {
  AlignmentQuery query;
  Index n;
  std::vector<GaussianMatrix> gaussians;
  std::vector<KernelMatrix> matrices;
  Alignment whole;

  CentredKernels(AlignmentQuery asked, const Comparison& comparison, Call call)
      : query(std::move(asked)), n(comparison.n) {
    call.budget.reserve(kernel_bytes(query, n), {"resampled_pairs", n});
    for (const Index side : {0, 1}) {
      const Layer& layer = comparison.layers[side];
      const Layer* gradient = comparison.gradients.empty() ? nullptr : &comparison.gradients[side];
      matrices.push_back(centred(
          query.kind == Kind::rbf ? gaussians.emplace_back(layer, query.bandwidths, query.debiased, call).at(1, 1, call)
                                  : kernel_matrix(query, layer, gradient, side, call),
          call.team));
    }
    whole = cell_of(matrices[0], matrices[1]);
  }

  [[nodiscard]] KernelMatrix centred(KernelMatrix kernel, Team team) const {
    const Matrix& values = kernel.values;
    // An outlying row leaves rounding errors as large as the other entries' digits, which a second round removes.
    for (int round = 0; round < 2; ++round) {
      if (query.kind != Kind::dissimilarity) {
        centre_matrix(values.row(0), n, query.debiased, team);
        continue;
      }
      const double mean = total(each_below(n, [&](Index i) { return total(values[i]); })) / as_real(n, n - 1);
      for (Index i = 0; i < n; ++i) {
        for (double& value : values[i]) value -= mean;
        values(i, i) = 0;
      }
    }
    return kernel;
  }

  [[nodiscard]] Alignment cell_of(const KernelMatrix& k, const KernelMatrix& l) const {
    return {n,
            inner_product(k.values, l.values),
            inner_product(k.values, k.values),
            inner_product(l.values, l.values),
            k.log_scale + l.log_scale,
            query.debiased,
            std::nan("")};
  }
};

// The sums of entry(i, j) over the rows i of each block.
template <class Entry>
Matrix row_block_sums(const SampleBlocks& blocks, Entry entry, Team team) {
  const Index n = std::ssize(blocks.of_row);
  Matrix sums = Matrix::zeros(blocks.count(), n);
  team.sized_for(as_real(n, n)).for_each(blocks.count(), [&](Index block) {
    double* __restrict out = sums.row(block);
    for (Index i = 0; i < n; ++i) {
      if (blocks.of_row[i] != block) continue;
      for (Index j = 0; j < n; ++j) out[j] += entry(i, j);
    }
  });
  return sums;
}

// And over the columns of each.
template <class Entry>
Matrix block_sums_of(const SampleBlocks& blocks, Entry entry, Team team) {
  const Matrix rows = row_block_sums(blocks, entry, team);
  Matrix sums = Matrix::zeros(blocks.count(), blocks.count());
  for (Index b = 0; b < rows.rows; ++b) {
    for (Index j = 0; j < rows.columns; ++j) sums(b, blocks.of_row[j]) += rows(b, j);
  }
  return sums;
}

// Cells from the matrices' sums over blocks of rows and columns. Ranks stay those of all the rows.
class KernelResamples {
 public:
  KernelResamples(const CentredKernels& kernels, SampleBlocks blocks, Call call)
      : query_(kernels.query), whole_(kernels.whole), blocks_(std::move(blocks)) {
    for (const KernelMatrix& kernel : kernels.matrices)
      row_sums_.push_back(row_block_sums(blocks_, std::cref(kernel.values), call.team));
    for (const auto [a, b] : products) {
      const Matrix& k = kernels.matrices[a].values;
      const Matrix& l = kernels.matrices[b].values;
      entry_sums_.push_back(block_sums_of(blocks_, [&](Index i, Index j) { return k(i, j) * l(i, j); }, call.team));
    }
    for (Index side = 0; side < std::ssize(kernels.gaussians) && query_.bandwidths.relative; ++side) {
      const KernelMatrix nudged = kernels.centred(kernels.gaussians[side].at(1 + nudge, 1, call), call.team);
      nudged_.push_back(side == 0 ? kernels.cell_of(nudged, kernels.matrices[1])
                                  : kernels.cell_of(kernels.matrices[0], nudged));
      pulls_.push_back(median_pulls(kernels.gaussians[side], call));
    }
  }

  std::vector<Cell> operator()(const Matrix& kept, Call call) const {
    constexpr double least_left = 1e-12;  // of a kernel's squared norm
    const auto over_kept = [&](const Matrix& sums) { return sums_over_kept(sums, kept, call.team); };
    const std::vector<Values> entries = each(entry_sums_, over_kept);
    const std::vector<Values> moves = each(pulls_, over_kept);
    const std::vector<Matrix> rows = each(row_sums_, [&](const Matrix& sums) { return times(kept, sums, call.team); });

    return each_below(kept.rows, [&](Index r) -> Cell {
      for (const Matrix& sums : rows) {
        for (Index j = 0; j < sums.columns; ++j) sums(r, j) *= kept(r, blocks_.of_row[j]);
      }
      Alignment cell = whole_;
      const Index n = cell.n = blocks_.rows_in(kept[r]);
      for (Index p = 0; p < 3; ++p) {
        const auto first = rows[products[p][0]][r];
        const auto second = rows[products[p][1]][r];
        const double totals = total(first) * total(second);
        cell.*figures[p] = query_.kind == Kind::dissimilarity
                               ? entries[p][r] - totals / as_real(n, n - 1)
                               : Centring(n, query_.debiased).product(entries[p][r], inner(first, second), totals);
        if (p > 0 && query_.normalised && cell.*figures[p] < least_left * whole_.*figures[p])
          throw Undefined(p - 1, "nearly_constant");
      }
      // Each σ² follows its median, to first order.
      for (std::size_t side = 0; side < moves.size(); ++side) {
        const double steps = moves[side][r] / as_real(n, n) / nudge;
        const double share = square(as_real(n) / as_real(whole_.n));
        for (const auto figure : figures) cell.*figure += steps * share * (nudged_[side].*figure - whole_.*figure);
        cell.log_scale += steps * (nudged_[side].log_scale - whole_.log_scale);
      }
      return cell;
    });
  }

 private:
  static constexpr Pair products[] = {{0, 1}, {0, 0}, {1, 1}};
  static constexpr double Alignment::* figures[] = {&Alignment::cross, &Alignment::first, &Alignment::second};

  // By blocks. Their mean over a resample's pairs is how far the logarithm of its median has moved.
  [[nodiscard]] Matrix median_pulls(const GaussianMatrix& gaussian, Call call) const {
    const Matrix distances = gaussian.squared_distances(call);
    const Index count = distances.rows * distances.rows;
    Values all;
    all.reserve(padded(count));
    all.assign(distances.row(0), distances.row(0) + count);
    const auto quantile = [&](double share) { return ranked_values(all, std::llround(share * as_real(count - 1)))[0]; };
    const double low = quantile((1 - central_share) / 2);
    const double high = quantile((1 + central_share) / 2);
    const Matrix sums =
        block_sums_of(blocks_, [&](Index i, Index j) { return std::clamp(distances(i, j), low, high); }, call.team);
    const double mean = total(each_below(sums.rows, [&](Index b) { return total(sums[b]); })) / as_real(count);
    const double scale = gaussian.median() > 0 ? 1 / (central_share * gaussian.median()) : 0;
    return Matrix::of(sums.rows, sums.rows, [&](Index a, Index b) {
      return (sums(a, b) - mean * blocks_.sizes[a] * blocks_.sizes[b]) * scale;
    });
  }

  AlignmentQuery query_;
  Alignment whole_;
  SampleBlocks blocks_;
  std::vector<Matrix> row_sums_, entry_sums_, pulls_;
  std::vector<Alignment> nudged_;
};

}  // namespace

double kernel_bytes(const AlignmentQuery& query, Index n) {
  return double_bytes * as_real(n, n, query.kind == Kind::rbf ? 6 : 3);
}

Shuffles shuffled_kernels(const AlignmentQuery& query, const Comparison& comparison, Call call) {
  const auto kernels = std::make_shared<CentredKernels>(query, comparison, call);
  kernels->gaussians.clear();
  return [kernels](std::span<const std::int32_t> orders, Call own) {
    const Values products = permuted_products(kernels->matrices[0].values.row(0), kernels->matrices[1].values.row(0),
                                              orders.data(), std::ssize(orders) / kernels->n, kernels->n, own.team);
    return each(products, [&](double product) -> Cell {
      Alignment cell = kernels->whole;
      cell.cross = product;
      return cell;
    });
  };
}

Resamples resampled_kernels(const AlignmentQuery& query, const Comparison& comparison, SampleBlocks blocks, Call call) {
  const auto resamples =
      std::make_shared<KernelResamples>(CentredKernels(query, comparison, call), std::move(blocks), call);
  return [resamples](const Matrix& kept, Call own) { return (*resamples)(kept, own); };
}

}  // namespace layersim
