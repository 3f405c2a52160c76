#include "summaries/row_blocks.hpp"

#include "reductions/elementwise.hpp"

#include "engine/largest.hpp"

namespace layersim {
namespace {

std::span<const double> part(std::span<const double> values, Range range) {
  return values.subspan(range.begin, range.size());
}

// Those of the columns that lie above the diagonal in this row.
Range above(Index row, Range columns) { return {std::clamp(row + 1, columns.begin, columns.end), columns.end}; }

// Over the entries above the diagonal.
double inner_product(const Matrix& a, const Matrix& b, Range rows, Range columns) {
  double sum = 0;
  for (Index i = rows.begin; i < rows.end; ++i)
    sum += inner(part(a[i], above(i, columns)), part(b[i], above(i, columns)));
  return sum;
}

}  // namespace

RowBlocks::RowBlocks(Index n, std::vector<Index> held)
    : n_(n), side_(round_up(3 * std::ssize(held) + 1, tile_side)), held_(std::move(held)) {}

std::vector<Index> RowBlocks::rows(Index block, std::uint64_t seed) const {
  const Index count = in_a_round();
  const Index others = n_ - held();
  const RandomOrder order(others, branch(seed, block / count));
  std::vector<Index> chosen = held_;
  for (Index place = block % count * others / count; place < (block % count + 1) * others / count; ++place) {
    Index row = order[place];
    for (const Index skipped : held_) row += row >= skipped ? 1 : 0;
    chosen.push_back(row);
  }
  return chosen;
}

BlockTotals::BlockTotals(const RowBlocks& blocks, KernelCentring centring, Index kernels, std::span<const Pair> pairs)
    : n_(blocks.n()),
      held_(blocks.held()),
      centring_(centring),
      pairs_(pairs),
      whole_{Values(pairs.size()), Values(kernels)},
      halves_(whole_),
      known_products_(pairs.size()),
      uncentred_(pairs.size()),
      known_totals_(kernels),
      traces_(kernels),
      held_sums_(Matrix::zeros(kernels, held_)),
      peaks_(kernels) {}

double BlockTotals::centred(double entries, double row_sums, double totals) const {
  if (centring_ == KernelCentring::mean) return entries - totals / as_real(n_, n_ - 1);
  return Centring(n_, centring_ == KernelCentring::debiased).product(entries, row_sums, totals);
}

double BlockTotals::weight(Range rows, Index k) const {
  double ratio = 1;
  for (Index i = 1; i < k; ++i) ratio *= as_real(n_ - held_ - i) / as_real(rows.size() - i);
  return ratio;
}

BlockTotals::RowSums BlockTotals::row_sums(const BlockKernels& kernels, Index k, Index middle) const {
  const Matrix& kernel = kernels.above[k];
  const Index size = kernel.rows;
  RowSums sums{Values(size), {Values(size), Values(size)}, Values(size)};
  const std::pair<Range, Values*> strata[] = {
      {{0, held_}, &sums.known}, {{held_, middle}, sums.halves.data()}, {{middle, size}, &sums.halves[1]}};
  for (const auto& [rows, against_rows] : strata) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (const auto& [columns, against] : strata) (*against)[i] += total(part(kernel[i], above(i, columns)));
      double* __restrict column_sums = against_rows->data();
      const double* row = kernel.row(i);
      for (Index j = i + 1; j < size; ++j) column_sums[j] += row[j];
    }
  }
  for (Index i = 0; i < size; ++i) {
    sums.both[i] = sums.halves[0][i] + sums.halves[1][i];
    if (centring_ == KernelCentring::biased) sums.known[i] += kernels.diagonals(k, i);
  }
  return sums;
}

void BlockTotals::add(const BlockKernels& kernels) {
  const Index middle = (held_ + kernels.above[0].rows) / 2;
  const auto sums = each_below(std::ssize(traces_), [&](Index k) { return row_sums(kernels, k, middle); });
  for (Index k = 0; k < std::ssize(sums); ++k) add_kernel(k, sums[k], kernels.diagonals[k], middle);
  for (Index place = 0; place < std::ssize(pairs_); ++place) add_pair(place, kernels, sums, middle);
}

void BlockTotals::add_kernel(Index k, const RowSums& sums, std::span<const double> diagonal, Index middle) {
  const Range others{held_, std::ssize(sums.known)};
  // Every block has the pairs among the held rows, so each adds only its share of them.
  const double share = as_real(others.size()) / as_real(n_ - held_);
  for (Index i = 0; i < held_; ++i) held_sums_(k, i) += share * sums.known[i] + sums.both[i];
  known_totals_[k] += total(part(sums.known, others));
  traces_[k] += share * total(diagonal.first(held_)) + total(part(diagonal, others));

  const double block_total = total(part(sums.both, others));
  whole_.totals[k] += weight(others, 2) * block_total;
  const Range halves[] = {{held_, middle}, {middle, others.end}};
  for (const Index h : {0, 1}) halves_.totals[k] += weight(halves[h], 2) * total(part(sums.halves[h], halves[h]));

  const Centring within(others.size(), true);
  double peak = 0;
  for (Index i = others.begin; i < others.end; ++i)
    peak = std::max(peak, std::abs(diagonal[i] - 2 * within.effect(sums.both[i], block_total)));
  peaks_[k].push_back(peak);
}

void BlockTotals::add_pair(Index place, const BlockKernels& kernels, std::span<const RowSums> sums, Index middle) {
  const auto [k, l] = pairs_[place];
  const Range held{0, held_};
  const Range others{held_, kernels.above[0].rows};
  const Range halves[] = {{held_, middle}, {middle, others.end}};
  const auto entries_in = [&, first = k, second = l](Range rows, Range columns) {
    return 2 * inner_product(kernels.above[first], kernels.above[second], rows, columns);
  };
  const RowSums& first = sums[k];
  const RowSums& second = sums[l];

  // Each sum is split by the number of distinct rows in its terms, since that sets how many terms a block leaves out.
  const auto estimate = [&](Range rows, double entries, const Values& first_sums, const Values& second_sums) {
    const std::span a = part(first_sums, rows);
    const std::span b = part(second_sums, rows);
    const double row_products = inner(a, b);
    const double with_known = inner(part(first.known, rows), b) + inner(a, part(second.known, rows));
    const double twos = weight(rows, 2) * entries;
    const double threes = weight(rows, 3) * (row_products - entries);
    const double fours = weight(rows, 4) * (total(a) * total(b) - 4 * row_products + 2 * entries);
    return centred(twos, twos + threes + weight(rows, 2) * with_known, 2 * twos + 4 * threes + fours);
  };
  double entries = entries_in(halves[0], halves[1]);
  for (const Index h : {0, 1}) {
    const double within = entries_in(halves[h], halves[h]);
    halves_.products[place] += estimate(halves[h], within, first.halves[h], second.halves[h]);
    entries += within;
  }
  whole_.products[place] += estimate(others, entries, first.both, second.both);

  const auto diagonals_in = [&, a = kernels.diagonals[k], b = kernels.diagonals[l]](Range rows) {
    return centring_ == KernelCentring::biased ? inner(part(a, rows), part(b, rows)) : 0;
  };
  const double share = as_real(others.size()) / as_real(n_ - held_);
  const double known =
      share * (entries_in(held, held) + diagonals_in(held)) + entries_in(held, others) + diagonals_in(others);
  known_products_[place] += centred(known, inner(part(first.known, others), part(second.known, others)), 0);
  uncentred_[place] += known + weight(others, 2) * entries;
}

template <class Figure>
double BlockEstimates::mean(Figure figure) const {
  return total(each(batches_, figure)) / rounds_;
}

BlockEstimates::BlockEstimates(std::vector<BlockTotals> batches, const RowBlocks& blocks, Index rounds)
    : batches_(std::move(batches)), rounds_(as_real(rounds)), seen_share_(rounds_ / as_real(blocks.in_a_round())) {
  const Index kernels = std::ssize(batches_[0].traces_);
  held_sums_ = Matrix::of(kernels, blocks.held(), [&](Index k, Index i) {
    return mean([&](const BlockTotals& batch) { return batch.held_sums_(k, i); });
  });
  known_totals_ = each_below(kernels, [&](Index k) {
    return total(held_sums_[k]) + mean([k](const BlockTotals& batch) { return batch.known_totals_[k]; });
  });
}

double BlockEstimates::sampled(const BlockTotals::Sampled& sums, Index place) const {
  const auto [k, l] = batches_[0].pairs_[place];
  return sums.products[place] +
         batches_[0].centred(0, 0, sums.totals[k] * known_totals_[l] + known_totals_[k] * sums.totals[l]);
}

double BlockEstimates::product(Index place) const {
  const auto [k, l] = batches_[0].pairs_[place];
  return mean([&](const BlockTotals& batch) { return batch.known_products_[place] + sampled(batch.whole_, place); }) +
         batches_[0].centred(0, inner(held_sums_[k], held_sums_[l]), known_totals_[k] * known_totals_[l]);
}

double BlockEstimates::uncentred(Index place) const {
  return mean([place](const BlockTotals& batch) { return batch.uncentred_[place]; });
}

Values BlockEstimates::deviations(Index place) const {
  return each(batches_, [&](const BlockTotals& batch) {
    return (sampled(batch.halves_, place) - sampled(batch.whole_, place)) / rounds_;
  });
}

double BlockEstimates::trace(Index kernel) const {
  const double sum =
      known_totals_[kernel] + mean([&](const BlockTotals& batch) { return batch.whole_.totals[kernel]; });
  return mean([&](const BlockTotals& batch) { return batch.traces_[kernel]; }) - sum / as_real(batches_[0].n_);
}

double BlockEstimates::unseen(Index kernel) const {
  Values peaks;
  for (const BlockTotals& batch : batches_)
    peaks.insert(peaks.end(), batch.peaks_[kernel].begin(), batch.peaks_[kernel].end());
  // An entry of a centred kernel is at most the geometric mean of its two diagonal ones. So many pairs could go unseen,
  // and the largest lie among these few rows, each of which has shown in every round.
  const double pairs = unseen_count / seen_share_;
  const double rows = std::ceil(std::sqrt(2 * pairs)) + 1;
  const Values largest =
      each(places_of_largest(peaks, std::llround(rows * rounds_)), [&](Index i) { return peaks[i]; });
  const double products = square(total(largest) / rounds_) - inner(largest, largest) / rounds_;
  return products * 2 * pairs / (rows * (rows - 1));
}

}  // namespace layersim
