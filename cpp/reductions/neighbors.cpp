// Each estimate of a distance has a proven error bound. A sample keeps every candidate whose lower bound is within its
// k-th smallest upper bound, and only those that the bounds cannot place are recomputed in float64.
#include "reductions/neighbors.hpp"

#include <atomic>
#include <limits>
#include <mutex>

#include "kernels/select.hpp"
#include "reductions/screening.hpp"

namespace layersim {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

struct Candidate {
  double lower;  // the distance lies between this and lower + spread
  float spread;  // 0 once it is exact
  std::int32_t row;

  [[nodiscard]] double upper() const { return lower + spread; }
};

struct Offer {
  std::int32_t to;
  Candidate candidate;
};

constexpr Index offer_capacity = 2 * (tile_side * tile_side + 1);

Index list_capacity(Index n, Index k, Arithmetic screen) {
  constexpr Index least_room = 32;  // so that even a short list is seldom pruned
  return std::min((screen == Arithmetic::int8 ? 2 : 1) * (2 * k + least_room), n);
}

// A list that still has more once it is pruned is cut to k by exact distances.
Index most_in_doubt(Index k, Index capacity) { return (k + capacity) / 2; }

// How many candidates beyond k a limit may let through. A limit that may be loose is quicker to find.
Index spare_candidates(Index k) {
  constexpr Index least_spare = 2, neighbors_a_spare = 16;
  return least_spare + k / neighbors_a_spare;
}

class Search {
 public:
  Search(const Gram& gram, Screening& screening, const std::int32_t* order, Index k, Index queries)
      : gram_(gram),
        screening_(screening),
        order_(order),
        k_(k),
        spare_(spare_candidates(k)),
        capacity_(list_capacity(gram.size(), k, gram.recipe().arithmetic)),
        candidates_(queries * capacity_),
        counts_(queries),
        limits_(padded(gram.size()), infinity),
        tied_at_(queries, -1),
        locks_(divide_up(gram.size(), tile_side)) {
    std::fill(limits_.begin() + queries, limits_.begin() + gram.size(), -infinity);  // the others are offered nothing
  }

  // The tile offers its columns to its rows, and its rows to its columns.
  void take_tile(Range rows, Range columns, Gram::Tile tile, Offer* scratch) {
    Limited across(*this, rows);
    Limited down(*this, columns);
    Offer* const to_rows = scratch;
    Offer* const to_columns = scratch + offer_capacity / 2;
    Index row_offers = 0;
    Index column_offers = 0;
    alignas(64) double lower[tile_side];
    alignas(64) double errors[tile_side];
    if (rows != columns) {
      seed(across, down, [&](Index i, Index j) { return tile.row(i)[j]; });
      seed(down, across, [&](Index j, Index i) { return tile.row(i)[j]; });
    } else {
      seed(across, down,
           [&](Index i, Index j) { return i == j ? -infinity : tile.row(std::min(i, j))[std::max(i, j)]; });
      std::copy_n(across.limits, rows.size(), down.limits);
    }

    for (Index i = 0; i < rows.size(); ++i) {
      const Index first = rows == columns ? i + 1 : 0;
      const Vec<double> limit = splat(across.limits[i]);
      for_each_piece({first / 64 * 64, columns.size()}, 64, [&](Range word) {
        std::uint64_t near = 0;
        for_each_estimate(across, i, down, word, tile.row(i), [&](Index j, auto estimate, auto error) {
          const Vec<double> bound = estimate - error;
          store(lower + j, bound);
          store(errors + j, error);
          near |= std::uint64_t{isa::at_most(bound, larger(limit, load<double>(down.limits + j)))} << (j - word.begin);
        });
        near &= ~std::uint64_t{0} >> (64 - word.size());
        if (first > word.begin) near &= ~std::uint64_t{0} << (first - word.begin);

        for (; near != 0; near &= near - 1) {
          const Index j = word.begin + std::countr_zero(near);
          constexpr double both_sides = 2.001;  // with a margin for the rounding to float
          const float spread = static_cast<float>(both_sides * errors[j]) + std::numeric_limits<float>::min();
          const auto row = static_cast<std::int32_t>(rows.begin + i);
          const auto column = static_cast<std::int32_t>(columns.begin + j);
          // Written in any case and kept if wanted, since a branch could not be predicted.
          to_rows[row_offers] = {row, {lower[j], spread, column}};
          row_offers += lower[j] <= across.limits[i] ? 1 : 0;
          to_columns[column_offers] = {column, {lower[j], spread, row}};
          column_offers += lower[j] <= down.limits[j] ? 1 : 0;
        }
      });
    }
    accept(rows, across, {to_rows, to_rows + row_offers});
    accept(columns, down, {to_columns, to_columns + column_offers});
  }

  // Writes the sample's neighbours, and tells whether the k-th place is tied.
  bool finish(Index i, std::int32_t* out) {
    const bool tied = resolve(i);
    const std::span<const Candidate> found = list(i);
    std::ranges::transform(found, out, [&](const Candidate& c) { return order_[c.row]; });
    return tied;
  }

 private:
  // The limits only ever fall, so a stale copy is safe.
  struct Limited : Side {
    alignas(64) double limits[tile_side];

    Limited(Search& search, Range samples) : Side(search.gram_, samples) {
      const std::scoped_lock lock(search.locks_[samples.begin / tile_side]);
      std::copy_n(&search.limits_[samples.begin], padded(samples.size()), limits);
    }
  };

  // Gives a limit from this tile to the samples that have none yet, which would otherwise be offered all of it.
  template <class Entry>
  void seed(Limited& side, const Side& others, Entry product) const {
    constexpr double margin = 1.01;  // keeps these above the upper bounds of the candidates themselves
    alignas(64) double line[tile_side + padding];
    std::fill_n(line + others.count, padding, infinity);
    for (Index i = 0; i < side.count && others.count > k_ + 1; ++i) {
      if (side.limits[i] < infinity) continue;
      for (Index j = 0; j < others.count; ++j) line[j] = product(i, j);
      for_each_estimate(side, i, others, {0, others.count}, line,
                        [&](Index j, auto estimate, auto error) { store(line + j, estimate + margin * error); });
      std::fill_n(line + others.count, padding, infinity);
      side.limits[i] = limit_for(line, others.count, k_, spare_);
    }
  }

  [[nodiscard]] std::span<Candidate> list(Index i) const {
    return {&candidates_[i * capacity_], std::size_t(counts_[i])};
  }

  void accept(Range samples, const Limited& side, std::span<const Offer> offers) {
    const std::scoped_lock lock(locks_[samples.begin / tile_side]);
    for (Index i = samples.begin; i < samples.end; ++i)
      limits_[i] = std::min(limits_[i], side.limits[i - samples.begin]);
    constexpr std::size_t most_prefetched = 512;  // cache lines, which fill a first-level cache
    for (const Offer& offer : offers.first(std::min(offers.size(), most_prefetched))) {
      __builtin_prefetch(&candidates_[offer.to * capacity_ + counts_[offer.to]], 1);
    }
    for (const auto& [i, candidate] : offers) {
      if (candidate.lower > limits_[i]) continue;
      candidates_[i * capacity_ + counts_[i]++] = candidate;
      if (counts_[i] < capacity_) continue;
      prune(i, spare_);
      if (counts_[i] > most_in_doubt(k_, capacity_)) resolve_all(i);
    }
  }

  // `limit_for` one bound of the sample's candidates.
  template <class Bound>
  [[nodiscard]] double limit_of(Index i, Bound bound, Index wanted, Index spare) const {
    const std::span<Candidate> all = list(i);
    thread_local std::vector<double> values;
    values.resize(std::max(values.size(), all.size() + padding));
    std::fill_n(std::ranges::transform(all, values.data(), bound).out, padding, infinity);
    return limit_for(values.data(), std::ssize(all), wanted, spare);
  }

  // Lowers the sample's limit to about its k-th upper bound, and drops the candidates beyond it.
  void prune(Index i, Index spare) {
    const auto upper = [](const Candidate& c) { return c.upper(); };
    const double limit = limits_[i] = std::min(limits_[i], limit_of(i, upper, k_, spare));
    const std::span<Candidate> all = list(i);
    std::int32_t kept = 0;
    for (const Candidate candidate : all) {
      all[kept] = candidate;
      kept += candidate.lower <= limit ? 1 : 0;
    }
    counts_[i] = kept;
  }

  // Cuts the list to k, recomputing only the candidates that the bounds do not place among the k.
  bool resolve(Index i) {
    prune(i, 0);
    const std::span<Candidate> all = list(i);
    if (std::ssize(all) == k_)
      return tied_at_[i] >= 0 && std::ranges::max(all, {}, &Candidate::upper).upper() == tied_at_[i];
    const double rival = limit_of(i, [](const Candidate& c) { return c.lower; }, k_ + 1, 0);
    // NOLINTNEXTLINE(modernize-use-ranges): clang 14 cannot instantiate the subrange that libstdc++'s version returns.
    const auto doubtful = std::partition(all.begin(), all.end(), [&](const Candidate& c) { return c.upper() < rival; });
    return keep_best(i, {doubtful, all.end()}) == tied_at_[i];
  }

  void resolve_all(Index i) { limits_[i] = std::min(limits_[i], keep_best(i, list(i))); }

  // Keeps as many of the list's last candidates as make k in all, by exact distance. Returns the k-th distance.
  double keep_best(Index i, std::span<Candidate> last) {
    const Index places = k_ - (counts_[i] - std::ssize(last));
    counts_[i] = static_cast<std::int32_t>(k_);
    if (places == 0) return infinity;

    // The likeliest go first, since their exact distances rule out more of the others than their bounds did.
    std::ranges::sort(last, {}, &Candidate::lower);
    const auto key = [&](const Candidate& c) { return std::pair(c.lower, order_[c.row]); };
    TiedDistances from(gram_, i);
    Index recomputed = 0;
    Index known = 0;  // these are exact, and in order
    for (; known < std::ssize(last) && (known < places || last[known].lower <= last[places - 1].lower); ++known) {
      Candidate candidate = last[known];
      if (candidate.spread != 0) {
        candidate = {from.to(candidate.row, known + 1 < std::ssize(last) ? last[known + 1].row : -1), 0, candidate.row};
        ++recomputed;
      }
      const auto place = std::ranges::upper_bound(last.first(known), key(candidate), {}, key);
      std::copy_backward(place, last.begin() + known, last.begin() + known + 1);
      *place = candidate;
    }
    const bool tied = places < known && last[places].lower == last[places - 1].lower;
    const double kth = last[places - 1].lower;
    if (tied) {
      tied_at_[i] = kth;
    } else {
      screening_.waste(recomputed);  // no finer screen could have parted true ties
    }
    return kth;
  }

  const Gram& gram_;
  Screening& screening_;
  const std::int32_t* order_;
  Index k_, spare_, capacity_;
  Buffer<Candidate> candidates_;
  std::vector<std::int32_t> counts_;
  std::vector<double> limits_, tied_at_;
  std::vector<std::mutex> locks_;  // one for the samples of each row of tiles
};

}  // namespace

double TiedDistances::least_distance(const Gram& gram) {
  constexpr double same_direction = 1e-28;
  return gram.source().row_frame ? std::ldexp(same_direction, -2 * gram.source().frame->exponent) : 0;
}

TiedDistances::TiedDistances(const Gram& gram, Index origin) : ruler_(gram, origin), zero_(least_distance(gram)) {
  // The ruler sums pieces of a row in at least 8 chains, and then adds up the pieces.
  constexpr Index piece = Gram::Ruler::piece_length, fewest_chains = 8, other_roundings = 16;
  const Index p = gram.source().columns();
  const Index roundings = std::min(p, piece) / fewest_chains + p / piece + other_roundings;
  plain_error_ = static_cast<double>(roundings) * double_unit;
}

std::pair<double, double> TiedDistances::tied_and_plain(Index sample, Index next) {
  const auto tied = [this](double value) {
    constexpr std::uint64_t dropped = (1U << 13U) - 1;  // which leaves 40 significant bits
    return value < zero_ ? 0
                         : std::bit_cast<double>((std::bit_cast<std::uint64_t>(value) + dropped / 2 + 1) & ~dropped);
  };
  // A plain sum nearly always rounds as the exact one does, unless its terms underflow.
  constexpr double least_plain = 0x1p-600;
  const double plain = ruler_.to(sample, next);
  const double low = tied(plain * (1 - plain_error_));
  const bool is_settled = low == tied(plain * (1 + plain_error_)) && (plain == 0 || plain > least_plain);
  return {is_settled ? low : tied(ruler_.exactly_to(sample)), plain};
}

Index search_bytes(Index n, Index k, Arithmetic screen) {
  return Index{sizeof(Candidate)} * list_capacity(n, k, screen) + Index{sizeof(std::int32_t)} * k;
}

std::optional<Index> nearest_neighbors(Gram& gram, Tiling tiling, const std::int32_t* order, Index k, std::int32_t* out,
                                       Team team) {
  constexpr Index samples_a_task = 16;
  if (gram.recipe().arithmetic == Arithmetic::int8) {
    const auto kth = [k](Index, std::span<const double> uppers) {
      return limit_for(uppers.data(), std::ssize(uppers), k, 0);
    };
    const auto room = static_cast<double>(most_in_doubt(k, list_capacity(gram.size(), k, Arithmetic::int8)));
    const double most = std::min(room, affordable_candidates(gram.size(), gram.source().columns()));
    if (usual_candidates(gram, tiling, k, kth, team) > most) return std::nullopt;
  }

  const Range all{0, tiling.queries > 0 ? tiling.queries : gram.size()};
  Screening screening(gram, tiling, team);
  Search search(gram, screening, order, k, all.size());
  const Team searchers = screening.workers();
  const PerThread<Offer> offers(searchers, offer_capacity);
  if (!screening.run(
          [&](Range rows, Range columns, auto tile) { search.take_tile(rows, columns, tile, offers.mine()); }))
    return std::nullopt;

  std::atomic<Index> ties = 0;
  searchers.for_each(all.pieces(samples_a_task), [&](Index task) {
    const Range samples = all.piece(task, samples_a_task);
    for (Index i = samples.begin; i < samples.end; ++i) {
      if (search.finish(i, out + (tiling.queries > 0 ? i : order[i]) * k)) ++ties;
    }
  });
  return ties;
}

void shared_neighbors(const std::int32_t* first, const std::int32_t* second, Index n, Index first_k, Index second_k,
                      std::span<Index> counts) {
  std::vector<std::int32_t> wanted_by(n, -1);
  for (std::int32_t i = 0; i < std::ssize(counts); ++i) {
    for (const std::int32_t j : std::span(first + i * first_k, first_k)) wanted_by[j] = i;
    counts[i] =
        std::count_if(second + i * second_k, second + (i + 1) * second_k, [&](Index j) { return wanted_by[j] == i; });
  }
}

}  // namespace layersim
