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

// Every layer's centred matrix, each in units of its own.
struct CentredKernels {
  AlignmentQuery query;
  Index n;
  std::vector<GaussianMatrix> gaussians;  // if they are kept
  std::vector<KernelMatrix> matrices;
  Values norms;  // squared

  CentredKernels(AlignmentQuery asked, const Comparison& comparison, bool keeps_gaussians, Call call)
      : query(std::move(asked)), n(comparison.n) {
    call.budget.reserve(kernel_bytes(query, n, comparison.size()), {"resampled_pairs", n}, comparison.pairs.size() > 1);
    const Index second = second_side(comparison);
    for (Index i = 0; i < comparison.size(); ++i) {
      const Layer& layer = comparison.layers[i];
      const Layer* gradient = comparison.gradients.empty() ? nullptr : &comparison.gradients[i];
      matrices.push_back(centred(
          query.kind == Kind::rbf ? gaussians.emplace_back(layer, query.bandwidths, query.debiased, call).at(1, 1, call)
                                  : kernel_matrix(query, layer, gradient, i < second ? 0 : 1, call),
          call.team));
      norms.push_back(inner_product(matrices[i].values, matrices[i].values));
      if (!keeps_gaussians) gaussians.clear();
    }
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

  [[nodiscard]] Alignment cell(Pair pair, double cross) const {
    const auto [i, j] = pair;
    return {n, cross, norms[i], norms[j], matrices[i].log_scale + matrices[j].log_scale, query.debiased, std::nan("")};
  }
};

// Layers that pairs link, directly or through others. All their products are quicker to find together than some apart.
struct LinkedLayers {
  std::array<std::vector<const double*>, 2> kernels;  // of each side
  std::vector<Pair> cells;                            // a pair's place in the comparison, and among the products
};

std::vector<LinkedLayers> linked_layers(const Comparison& comparison, const CentredKernels& kernels) {
  std::vector<Index> set_of = each_below(comparison.size(), [](Index i) { return i; });
  for (const auto [i, j] : comparison.pairs) std::ranges::replace(set_of, Index{set_of[j]}, Index{set_of[i]});

  std::vector<LinkedLayers> sets(comparison.layers.size());
  const Index second = second_side(comparison);
  const std::vector<Index> places = each_below(comparison.size(), [&](Index i) {
    std::vector<const double*>& side = sets[set_of[i]].kernels[i < second ? 0 : 1];
    side.push_back(kernels.matrices[i].values.row(0));
    return std::ssize(side) - 1;
  });
  for (Index k = 0; k < std::ssize(comparison.pairs); ++k) {
    const auto [i, j] = comparison.pairs[k];
    LinkedLayers& set = sets[set_of[i]];
    set.cells.push_back({k, places[i] * std::ssize(set.kernels[1]) + places[j]});
  }
  std::erase_if(sets, [](const LinkedLayers& set) { return set.cells.empty(); });
  return sets;
}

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
  KernelResamples(const CentredKernels& kernels, const Comparison& comparison, SampleBlocks blocks, Call call)
      : query_(kernels.query), products_(comparison.blocks), blocks_(std::move(blocks)) {
    for (const KernelMatrix& kernel : kernels.matrices)
      row_sums_.push_back(row_block_sums(blocks_, std::cref(kernel.values), call.team));
    for (const Pair pair : products_.list()) {
      const Matrix& k = kernels.matrices[pair[0]].values;
      const Matrix& l = kernels.matrices[pair[1]].values;
      entry_sums_.push_back(block_sums_of(blocks_, [&](Index i, Index j) { return k(i, j) * l(i, j); }, call.team));
      // Only a median's derivatives need the whole product.
      whole_.push_back(kernels.cell(pair, kernels.gaussians.empty() ? 0 : inner_product(k, l)));
    }
    nudged_.assign(kernels.gaussians.empty() ? 0 : 2, whole_);
    for (Index i = 0; i < std::ssize(kernels.gaussians); ++i) {
      note_nudge(kernels, i, call);
      pulls_.push_back(median_pulls(kernels.gaussians[i], call));
    }
  }

  std::vector<Cell> operator()(const Matrix& kept, std::span<const Pair> pairs, Call call) const {
    constexpr double least_left = 1e-12;  // of a kernel's squared norm
    const Blocks wanted = Blocks::with_own(pairs);
    std::vector<Matrix> rows(row_sums_.size());
    std::vector<Values> moves(row_sums_.size());
    for (const auto [i, j] : wanted.list()) {
      if (i != j) continue;
      rows[i] = kept_row_sums(i, kept, call.team);
      if (!pulls_.empty()) moves[i] = sums_over_kept(pulls_[i], kept, call.team);
    }
    const std::vector<Values> products =
        each(wanted.list(), [&](Pair pair) { return centred_products(pair, rows, kept, call.team); });

    return joined(kept.rows, [&](Index r) {
      return each(pairs, [&](Pair pair) -> Cell {
        const Index place = products_.place(pair[0], pair[1]);
        const Alignment& whole = whole_[place];
        Alignment cell = whole;
        cell.n = blocks_.rows_in(kept[r]);
        cell.cross = products[wanted.place(pair[0], pair[1])][r];
        for (const Index side : {0, 1}) {
          cell.*norms[side] = products[wanted.place(pair[side], pair[side])][r];
          if (query_.normalised && cell.*norms[side] < least_left * whole.*norms[side])
            throw Undefined(pair[side], "nearly_constant");
        }
        // Each σ² follows its median, to first order.
        for (Index side = 0; side < std::ssize(nudged_); ++side) {
          const Alignment& nudged = nudged_[side][place];
          const double steps = moves[pair[side]][r] / as_real(cell.n, cell.n) / nudge;
          const double share = square(as_real(cell.n) / as_real(whole.n));
          for (const auto figure : {&Alignment::cross, norms[side]})
            cell.*figure += steps * share * (nudged.*figure - whole.*figure);
          cell.log_scale += steps * (nudged.log_scale - whole.log_scale);
        }
        return cell;
      });
    });
  }

 private:
  static constexpr double Alignment::* norms[] = {&Alignment::first, &Alignment::second};

  // For each resample, the sum of each of a kernel's rows that it keeps, over the columns that it keeps.
  [[nodiscard]] Matrix kept_row_sums(Index layer, const Matrix& kept, Team team) const {
    Matrix sums = times(kept, row_sums_[layer], team);
    for (Index r = 0; r < sums.rows; ++r) {
      for (Index j = 0; j < sums.columns; ++j) sums(r, j) *= kept(r, blocks_.of_row[j]);
    }
    return sums;
  }

  // Of two kernels, centred anew in each resample.
  [[nodiscard]] Values centred_products(Pair pair, std::span<const Matrix> rows, const Matrix& kept, Team team) const {
    const Values entries = sums_over_kept(entry_sums_[products_.place(pair[0], pair[1])], kept, team);
    return each_below(kept.rows, [&](Index r) {
      const Index n = blocks_.rows_in(kept[r]);
      const auto first = rows[pair[0]][r];
      const auto second = rows[pair[1]][r];
      const double totals = total(first) * total(second);
      return query_.kind == Kind::dissimilarity
                 ? entries[r] - totals / as_real(n, n - 1)
                 : Centring(n, query_.debiased).product(entries[r], inner(first, second), totals);
    });
  }

  // What a slightly wider kernel makes of the cells of one layer.
  void note_nudge(const CentredKernels& kernels, Index layer, Call call) {
    const KernelMatrix wider = kernels.centred(kernels.gaussians[layer].at(1 + nudge, 1, call), call.team);
    const double norm = inner_product(wider.values, wider.values);
    for (Index b = 0; b < products_.size(); ++b) {
      const Index side = products_[b][0] == layer ? 0 : 1;
      if (products_[b][side] != layer) continue;
      const KernelMatrix& other = kernels.matrices[products_[b][1 - side]];
      Alignment& cell = nudged_[side][b];
      cell.cross = inner_product(wider.values, other.values);
      cell.*norms[side] = norm;
      cell.log_scale = wider.log_scale + other.log_scale;
    }
  }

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
  Blocks products_;
  SampleBlocks blocks_;
  std::vector<Matrix> row_sums_, pulls_;        // of each layer
  std::vector<Matrix> entry_sums_;              // of each product,
  std::vector<Alignment> whole_;                // like these
  std::vector<std::vector<Alignment>> nudged_;  // the same, for each side's wider kernel
};

}  // namespace

double kernel_bytes(const AlignmentQuery& query, Index n, Index layers) {
  return double_bytes * as_real(n, n, query.kind == Kind::rbf ? 2 : 1, layers + 1);
}

Shuffles shuffled_kernels(const AlignmentQuery& query, const Comparison& comparison, Call call) {
  // Each batch reads the kernels of one side again, and gives a cell for every pair in every order.
  constexpr Index most_orders = 256, most_cells = Index{1} << 16;
  const auto kernels = std::make_shared<const CentredKernels>(query, comparison, false, call);
  const auto cells = [kernels, sets = linked_layers(comparison, *kernels), &pairs = comparison.pairs](
                         std::span<const std::int32_t> orders, Call own) {
    const Index count = std::ssize(orders) / kernels->n;
    std::vector<Cell> all(count * pairs.size());
    for (const LinkedLayers& set : sets) {
      const Values products = permuted_products(set.kernels[0], set.kernels[1], orders, kernels->n, own.team);
      for (Index s = 0; s < count; ++s) {
        for (const auto [k, place] : set.cells)
          all[s * pairs.size() + k] = kernels->cell(pairs[k], products[s * (std::ssize(products) / count) + place]);
      }
    }
    return all;
  };
  return {cells, std::min(most_orders, divide_up(most_cells, std::ssize(comparison.pairs)))};
}

Resamples resampled_kernels(const AlignmentQuery& query, const Comparison& comparison, SampleBlocks blocks, Call call) {
  const auto resamples = std::make_shared<const KernelResamples>(
      CentredKernels(query, comparison, query.bandwidths.relative, call), comparison, std::move(blocks), call);
  return
      [resamples](const Matrix& kept, std::span<const Pair> pairs, Call own) { return (*resamples)(kept, pairs, own); };
}

}  // namespace layersim
