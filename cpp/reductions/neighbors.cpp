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

Index list_capacity(Index n, Index k) {
  constexpr Index least_room = 32;  // so that even a short list is seldom pruned
  return std::min(2 * k + least_room, n);
}

// How many candidates beyond k a limit may let through. A limit that may be loose is quicker to find.
Index spare_candidates(Index k) {
  constexpr Index least_spare = 2, neighbors_a_spare = 16;
  return least_spare + k / neighbors_a_spare;
}

class Search {
 public:
  Search(const Gram& gram, const std::int32_t* order, Index k, Index queries)
      : gram_(gram),
        order_(order),
        k_(k),
        spare_(spare_candidates(k)),
        capacity_(list_capacity(gram.size(), k)),
        bound_(gram),
        candidates_(queries * capacity_),
        counts_(queries),
        limits_(padded(gram.size()), infinity),
        tied_at_(queries, -1),
        locks_(divide_up(gram.size(), tile_side)),
        waste_limit_(most_waste(gram, queries)) {
    std::fill(limits_.begin() + queries, limits_.begin() + gram.size(), -infinity);  // the others are offered nothing
  }

  // The bound follows the bands as they are loaded.
  void begin_round() { bound_ = ErrorBound(gram_); }

  [[nodiscard]] bool hopeless() const { return wasted_ > waste_limit_; }

  // The tile offers its columns to its rows, and its rows to its columns.
  void take_tile(Range rows, Range columns, Gram::Tile tile, Offer* scratch) {
    Side across(*this, rows);
    Side down(*this, columns);
    Offer* const to_rows = scratch;
    Offer* const to_columns = scratch + offer_capacity / 2;
    Index row_offers = 0;
    Index column_offers = 0;
    alignas(64) double lower[tile_side];
    if (rows != columns) {
      seed(across, rows.size(), down, columns.size(), [&](Index i, Index j) { return tile.row(i)[j]; });
      seed(down, columns.size(), across, rows.size(), [&](Index j, Index i) { return tile.row(i)[j]; });
    } else {
      seed(across, rows.size(), down, columns.size(),
           [&](Index i, Index j) { return i == j ? -infinity : tile.row(std::min(i, j))[std::max(i, j)]; });
      std::copy_n(across.limits, rows.size(), down.limits);
    }

    for (Index i = 0; i < rows.size(); ++i) {
      const Index first = rows == columns ? i + 1 : 0;
      const double cross = bound_.cross * across.lengths[i];
      const double own = across.lowered[i] - bound_.floor;
      const Vec<double> limit = splat(across.limits[i]);
      for_each_piece({first / 64 * 64, columns.size()}, 64, [&](Range word) {
        std::uint64_t near = 0;
        for (Index j = word.begin; j < word.end; j += width<double>) {
          const Vec<double> bound = (own + load<double>(down.lowered + j)) - 2 * load<double>(tile.row(i) + j) -
                                    cross * load<double>(down.lengths + j);
          store(lower + j, bound);
          near |= std::uint64_t{isa::at_most(bound, larger(limit, load<double>(down.limits + j)))} << (j - word.begin);
        }
        near &= ~std::uint64_t{0} >> (64 - word.size());
        if (first > word.begin) near &= ~std::uint64_t{0} << (first - word.begin);

        for (; near != 0; near &= near - 1) {
          const Index j = word.begin + std::countr_zero(near);
          const double error =
              cross * down.lengths[j] + bound_.own * (across.squares[i] + down.squares[j]) + bound_.floor;
          constexpr double both_sides = 2.001;  // with a margin for the rounding to float
          const float spread = static_cast<float>(both_sides * error) + std::numeric_limits<float>::min();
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
  // The figures of a tile's rows or columns. The limits only ever fall, so a stale copy is safe.
  struct Side {
    const double* squares;
    alignas(64) double lengths[tile_side];
    alignas(64) double lowered[tile_side];
    alignas(64) double limits[tile_side];

    Side(Search& search, Range samples) : squares(search.gram_.squares().data() + samples.begin) {
      for (Index i = 0; i < padded(samples.size()); ++i) {
        lengths[i] = std::sqrt(squares[i]) + ErrorBound::least_length;
        lowered[i] = squares[i] * (1 - search.bound_.own);
      }
      const std::scoped_lock lock(search.locks_[samples.begin / tile_side]);
      std::copy_n(&search.limits_[samples.begin], padded(samples.size()), limits);
    }
  };

  // Gives a limit from this tile to the samples that have none yet, which would otherwise be offered all of it.
  template <class Product>
  void seed(Side& side, Index count, const Side& others, Index other_count, Product product) const {
    constexpr double margin = 1.01;  // keeps these above the upper bounds of the candidates themselves
    alignas(64) double uppers[tile_side + padding];
    std::fill_n(uppers + other_count, padding, infinity);
    for (Index i = 0; i < count && other_count > k_ + 1; ++i) {
      if (side.limits[i] < infinity) continue;
      for (Index j = 0; j < other_count; ++j) {
        uppers[j] = (side.squares[i] + others.squares[j]) * (1 + margin * bound_.own) - 2 * product(i, j) +
                    margin * (bound_.cross * side.lengths[i] * others.lengths[j] + bound_.floor);
      }
      side.limits[i] = limit_for(uppers, other_count, k_, spare_);
    }
  }

  [[nodiscard]] std::span<Candidate> list(Index i) const {
    return {&candidates_[i * capacity_], std::size_t(counts_[i])};
  }

  void accept(Range samples, const Side& side, std::span<const Offer> offers) {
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
      if (counts_[i] > (k_ + capacity_) / 2) resolve_all(i);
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
    Index recomputed = 0;
    TiedDistances from(gram_, i);
    for (Candidate& candidate : last) {
      if (candidate.spread == 0) continue;
      candidate.lower = from.to(candidate.row);
      candidate.spread = 0;
      ++recomputed;
    }
    const Index places = k_ - (counts_[i] - std::ssize(last));
    const bool tied =
        rank_candidates(last, places, [&](const Candidate& c) { return std::pair(c.lower, order_[c.row]); });
    counts_[i] = static_cast<std::int32_t>(k_);
    if (places == 0) return infinity;

    const double kth = last[places - 1].lower;
    if (tied) {
      tied_at_[i] = kth;
    } else {
      wasted_ += recomputed;  // no finer screen could have parted true ties
    }
    return kth;
  }

  const Gram& gram_;
  const std::int32_t* order_;
  Index k_, spare_, capacity_;
  ErrorBound bound_;
  Buffer<Candidate> candidates_;
  std::vector<std::int32_t> counts_;
  std::vector<double> limits_, tied_at_;
  std::vector<std::mutex> locks_;  // one for the samples of each row of tiles
  std::atomic<Index> wasted_ = 0;
  Index waste_limit_;
};

}  // namespace

double TiedDistances::least_distance(const Gram& gram) {
  constexpr double same_direction = 1e-28;
  return gram.source().row_frame ? std::ldexp(same_direction, -2 * gram.source().frame->exponent) : 0;
}

TiedDistances::TiedDistances(const Gram& gram, Index origin) : ruler_(gram, origin), zero_(least_distance(gram)) {
  // The ruler sums pieces of a row in at least 8 chains, and then adds up the pieces.
  constexpr Index piece = 1024, fewest_chains = 8, other_roundings = 16;
  const Index p = gram.source().columns();
  const Index roundings = std::min(p, piece) / fewest_chains + p / piece + other_roundings;
  plain_error_ = static_cast<double>(roundings) * double_unit;
}

std::pair<double, double> TiedDistances::tied_and_plain(Index sample) {
  const auto tied = [this](double value) {
    constexpr std::uint64_t dropped = (1U << 13U) - 1;  // which leaves 40 significant bits
    return value < zero_ ? 0
                         : std::bit_cast<double>((std::bit_cast<std::uint64_t>(value) + dropped / 2 + 1) & ~dropped);
  };
  // A plain sum nearly always rounds as the exact one does, unless its terms underflow.
  constexpr double least_plain = 0x1p-600;
  const double plain = ruler_.to(sample);
  const double low = tied(plain * (1 - plain_error_));
  const bool is_settled = low == tied(plain * (1 + plain_error_)) && (plain == 0 || plain > least_plain);
  return {is_settled ? low : tied(ruler_.exactly_to(sample)), plain};
}

Index search_bytes(Index n, Index k) {
  return Index{sizeof(Candidate)} * list_capacity(n, k) + Index{sizeof(std::int32_t)} * k;
}

std::optional<Index> nearest_neighbors(Gram& gram, Tiling tiling, const std::int32_t* order, Index k, std::int32_t* out,
                                       Team team) {
  constexpr double cycles_an_entry = 4;
  constexpr Index samples_a_task = 16;
  const Range all{0, tiling.queries > 0 ? tiling.queries : gram.size()};
  Search search(gram, order, k, all.size());
  const Team searchers = team.sized_for(cycles_an_entry * static_cast<double>(all.size() * gram.size()));
  const PerThread<double> scratch(searchers, Gram::scratch_size);
  const PerThread<Offer> offers(searchers, offer_capacity);

  Gram* const layers[] = {&gram};
  for_each_round(layers, tiling, team, [&](std::span<const Run> runs) {
    search.begin_round();
    searchers.for_each(std::ssize(runs), [&](Index task) {
      for_each_piece(runs[task].columns, tile_side, [&](Range columns) {
        if (search.hopeless()) return;
        search.take_tile(runs[task].rows, columns, gram.tile(runs[task].rows, columns, scratch.mine(), team),
                         offers.mine());
      });
    });
    return !search.hopeless();
  });
  if (search.hopeless()) return std::nullopt;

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
