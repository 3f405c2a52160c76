// Each estimate of a distance has a proven error bound. A sample keeps every candidate whose lower bound is within its
// k-th smallest upper bound, and only those that the bounds cannot place are recomputed in float64.
//
// True errors are far below their bounds, and in int8 the difference is worth having. So while the tiles go by, upper
// bounds count only a share of the error. The limits that they set are checked against the k-th distance at the end.
#include "reductions/neighbors.hpp"

#include <atomic>
#include <limits>
#include <mutex>
#include <tuple>

#include "kernels/select.hpp"
#include "reductions/screening.hpp"

namespace layersim {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

struct Candidate {
  double lower;  // the distance lies between this and lower + spread
  float spread;  // 0 once it is exact
  std::int32_t row;

  [[nodiscard]] double upper(double doubt = 1) const { return lower + (1 + doubt) / 2 * spread; }
};

// A distance as it is compared, the sample's index, and the distance with all its digits.
using Measured = std::tuple<double, std::int32_t, double>;

// For each sample of one side of a tile, a bit for each sample of the other side that may be its neighbour.
constexpr Index word_bits = 64, words_a_side = tile_side / word_bits;
using Offers = std::array<std::array<std::uint64_t, tile_side>, words_a_side>;

// The bits of the w-th word that stand for samples before this one.
std::uint64_t bits_before(Index sample, Index w) {
  const Index count = std::clamp<Index>(sample - w * word_bits, 0, word_bits);
  return count == 0 ? 0 : ~std::uint64_t{0} >> (word_bits - count);
}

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
  Search(const Gram& gram, Screening& screening, const std::int32_t* order, Index k, Index queries, double doubt)
      : gram_(gram),
        screening_(screening),
        order_(order),
        k_(k),
        spare_(spare_candidates(k)),
        capacity_(list_capacity(gram.size(), k, gram.recipe().arithmetic)),
        doubt_(doubt),
        candidates_(queries * capacity_),
        counts_(queries),
        limits_(padded(gram.size()), infinity),
        tied_at_(queries, -1),
        locks_(divide_up(gram.size(), tile_side)) {
    std::fill(limits_.begin() + queries, limits_.begin() + gram.size(), -infinity);  // the others are offered nothing
  }

  // The tile offers its columns to its rows, and its rows to its columns.
  void take_tile(Range rows, Range columns, Gram::Tile tile) {
    Limited across(*this, rows);
    Limited down(*this, columns);
    const auto by_row = [tile](Index i, Index j) { return tile.row(i)[j]; };
    const auto by_column = [tile](Index j, Index i) { return tile.row(i)[j]; };
    const bool diagonal = rows == columns;
    if (diagonal) {
      seed(across, down, [&](Index i, Index j) { return i == j ? -infinity : by_row(std::min(i, j), std::max(i, j)); });
      std::copy_n(across.limits, rows.size(), down.limits);
    } else {
      seed(across, down, by_row);
      seed(down, across, by_column);
    }

    alignas(64) Offers to_rows{};
    alignas(64) Offers to_columns{};
    for (Index i = 0; i < rows.size(); ++i) {
      using Bits = Vec<std::uint64_t>;
      const Vec<double> limit = splat(across.limits[i]);
      const Bits row_bit = splat(std::uint64_t{1} << (i % word_bits));
      std::uint64_t* const marks = to_columns[i / word_bits].data();
      for (Index w = diagonal ? i / word_bits : 0; w * word_bits < columns.size(); ++w) {
        const Range word = Range{0, columns.size()}.piece(w, word_bits);
        std::uint64_t near = 0;
        for_each_estimate(across, i, down, word, tile.row(i), [&](Index j, auto estimate, auto error) {
          const Vec<double> lower = estimate - error;
          near |= std::uint64_t{isa::at_most(lower, limit)} << (j - word.begin);
          store(marks + j, load<std::uint64_t>(marks + j) | (row_bit & Bits(lower <= load<double>(down.limits + j))));
        });
        to_rows[w][i] = near & bits_before(columns.size(), w) & ~bits_before(diagonal ? i + 1 : 0, w);
      }
    }
    for (Index j = 0; j < columns.size() && diagonal; ++j)
      to_columns[j / word_bits][j] &= bits_before(j, j / word_bits);
    accept(across, down, to_rows, by_row);
    accept(down, across, to_columns, by_column);
  }

  // Writes the sample's neighbours, and tells whether the k-th place is tied.
  bool finish(Index i, std::int32_t* out) {
    const bool tied = resolve(i);
    std::ranges::transform(list(i), out, [&](const Candidate& c) { return order_[c.row]; });
    return tied;
  }

  // The same, nearest first and with their distances.
  bool finish_in_order(Index i, std::int32_t* out, double* squares) {
    thread_local std::vector<Measured> measured;
    measured.clear();
    if (!has_enough(i)) return false;
    const bool tied = conclude(i, keep_best(i, list(i), &measured));
    std::ranges::sort(measured);
    for (Index place = 0; place < k_; ++place) {
      const auto [distance, index, plain] = measured[place];
      out[place] = index;
      // Small cosines need the digits beyond those that decide a tie, so a tie takes the distance of its first member.
      const bool repeats = place > 0 && distance == std::get<0>(measured[place - 1]);
      squares[place] = repeats ? squares[place - 1] : distance == 0 ? 0 : plain;
    }
    return tied;
  }

  // Whether the finished samples can have lost no neighbour to a limit that was too low.
  [[nodiscard]] bool limits_held() const { return limits_held_; }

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
      for_each_estimate(side, i, others, {0, others.count}, line, [&](Index j, auto estimate, auto error) {
        store(line + j, estimate + margin * doubt_ * error);
      });
      std::fill_n(line + others.count, padding, infinity);
      side.limits[i] = limit_for(line, others.count, k_, spare_);
    }
  }

  [[nodiscard]] std::span<Candidate> list(Index i) const {
    return {&candidates_[i * capacity_], std::size_t(counts_[i])};
  }

  template <class Entry>
  void accept(const Limited& side, const Side& others, const Offers& offers, Entry product) {
    constexpr double both_sides = 2.001;  // with a margin for the rounding to float
    const std::scoped_lock lock(locks_[side.first / tile_side]);
    // The lists have left the near caches since the last tile.
    Index wanted[tile_side];
    Index count = 0;
    for (Index i = 0; i < side.count; ++i) {
      limits_[side.first + i] = std::min(limits_[side.first + i], side.limits[i]);
      std::uint64_t any = 0;
      for (const auto& words : offers) any |= words[i];
      wanted[count] = i;
      count += any != 0 ? 1 : 0;
    }
    for (const Index i : std::span(wanted, count)) {
      const Candidate* end = std::to_address(list(side.first + i).end());
      __builtin_prefetch(end, 1);
      __builtin_prefetch(reinterpret_cast<const char*>(end) + cache_line, 1);
    }

    for (const Index i : std::span(wanted, count)) {
      const Index sample = side.first + i;
      const Figures<double> own = side.at(i);
      Candidate* const all = list(sample).data();
      Index size = counts_[sample];
      double limit = limits_[sample];
      for (Index w = 0; w < words_a_side; ++w) {
        for (std::uint64_t bits = offers[w][i]; bits != 0; bits &= bits - 1) {
          const Index j = w * word_bits + std::countr_zero(bits);
          const auto [estimate, error] = estimate_of(own, others.at(j), product(i, j));
          if (estimate - error > limit) continue;
          all[size++] = {estimate - error, static_cast<float>(both_sides * error) + std::numeric_limits<float>::min(),
                         static_cast<std::int32_t>(others.first + j)};
          if (size < capacity_) continue;
          make_room(sample);
          size = counts_[sample];
          limit = limits_[sample];
        }
      }
      counts_[sample] = static_cast<std::int32_t>(size);
    }
  }

  // In a list that is full.
  void make_room(Index i) {
    counts_[i] = static_cast<std::int32_t>(capacity_);
    prune(i, spare_, doubt_);
    if (counts_[i] > most_in_doubt(k_, capacity_)) limits_[i] = std::min(limits_[i], keep_best(i, list(i)));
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
  void prune(Index i, Index spare, double doubt) {
    const auto upper = [doubt](const Candidate& c) { return c.upper(doubt); };
    const double limit = limits_[i] = std::min(limits_[i], limit_of(i, upper, k_, spare));
    const std::span<Candidate> all = list(i);
    std::int32_t kept = 0;
    for (const Candidate candidate : all) {
      all[kept] = candidate;
      kept += candidate.lower <= limit ? 1 : 0;
    }
    counts_[i] = kept;
  }

  // Prunes the list for the last time.
  bool has_enough(Index i) {
    prune(i, 0, 1);
    if (counts_[i] < k_) limits_held_ = false;
    return counts_[i] >= k_;
  }

  // Cuts the list to k, recomputing only the candidates that the bounds do not place among the k.
  bool resolve(Index i) {
    if (!has_enough(i)) return false;
    const std::span<Candidate> all = list(i);
    if (std::ssize(all) == k_) {
      const double farthest = std::ranges::max(all, {}, [](const Candidate& c) { return c.upper(); }).upper();
      if (farthest <= limits_[i]) return farthest == tied_at_[i];
    }
    // No other sample can be nearer than this, since those that were dropped lie beyond the limit.
    double rival = limits_[i];
    if (std::ssize(all) > k_) rival = limit_of(i, [](const Candidate& c) { return c.lower; }, k_ + 1, 0);
    // NOLINTNEXTLINE(modernize-use-ranges): clang 14 cannot instantiate the subrange that libstdc++'s version returns.
    const auto doubtful = std::partition(all.begin(), all.end(), [&](const Candidate& c) { return c.upper() < rival; });
    return conclude(i, keep_best(i, {doubtful, all.end()}));
  }

  // Tells whether the k-th place is tied.
  bool conclude(Index i, double kth) {
    if (kth > limits_[i]) limits_held_ = false;
    return kth == tied_at_[i];
  }

  // Keeps as many of the list's last candidates as make k in all, by exact distance. Returns the k-th distance,
  // if it keeps any. If there is a `record`, each distance that it looks at goes there.
  double keep_best(Index i, std::span<Candidate> last, std::vector<Measured>* record = nullptr) {
    const Index places = k_ - (counts_[i] - std::ssize(last));
    counts_[i] = static_cast<std::int32_t>(k_);
    if (places == 0) return -infinity;

    // The likeliest go first, since their exact distances rule out more of the others than their bounds did.
    std::ranges::sort(last, {}, &Candidate::lower);
    const auto key = [&](const Candidate& c) { return std::pair(c.lower, order_[c.row]); };
    TiedDistances from(gram_, i);
    Index recomputed = 0;
    Index known = 0;  // these are exact, and in order
    for (; known < std::ssize(last) && (known < places || last[known].lower <= last[places - 1].lower); ++known) {
      Candidate candidate = last[known];
      if (candidate.spread != 0 || record != nullptr) {
        const Index next = known + 1 < std::ssize(last) ? last[known + 1].row : -1;
        const auto [tied, plain] = from.tied_and_plain(candidate.row, next);
        if (record != nullptr) record->emplace_back(tied, order_[candidate.row], plain);
        candidate = {tied, 0, candidate.row};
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
  double doubt_;  // the share of its bound that an error is taken to stay under
  std::atomic<bool> limits_held_ = true;
  Buffer<Candidate> candidates_;
  std::vector<std::int32_t> counts_;
  std::vector<double> limits_, tied_at_;
  std::vector<std::mutex> locks_;  // one for the samples of each row of tiles
};

}  // namespace

double TiedDistances::least_distance(const Gram& gram) {
  constexpr double same_direction = 1e-28;
  return same_direction * gram.unit_length() * gram.unit_length();
}

TiedDistances::TiedDistances(const Gram& gram, Index origin)
    : ruler_(gram, origin), zero_(least_distance(gram)), slip_(unit_row_slip * gram.unit_length()) {
  // The ruler sums pieces of a row in four chains of vectors, and then adds up the pieces.
  constexpr Index piece = Ruler::piece_length, chains = Index{4} * width<double>, other_roundings = 16;
  const Index p = gram.source().columns();
  const Index roundings = std::min(p, piece) / chains + p / piece + other_roundings;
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
  const double slip_error = 3 * slip_ * std::sqrt(plain);
  const auto is_settled = [&](double value, double error) { return tied(value - error) == tied(value + error); };
  if (is_settled(plain, plain * plain_error_ + slip_error) && (plain == 0 || plain > least_plain))
    return {tied(plain), plain};
  double exact = ruler_.exactly_to(sample, false);
  if (!is_settled(exact, slip_error)) exact = ruler_.exactly_to(sample, true);
  return {tied(exact), exact};
}

Index search_bytes(Index n, Index k, Arithmetic screen) {
  return Index{sizeof(Candidate)} * list_capacity(n, k, screen) + Index{sizeof(std::int32_t)} * k;
}

std::optional<Index> nearest_neighbors(Gram& gram, Tiling tiling, const std::int32_t* order, Index k, Found out,
                                       Team team) {
  constexpr Index samples_a_task = 16;
  constexpr double deviations = 8, least_doubt = 0.125;
  double doubt = 1;
  if (gram.recipe().arithmetic == Arithmetic::int8) {
    const auto kth = [k](Index, std::span<const double> estimates) {
      return limit_for(estimates.data(), std::ssize(estimates), k, 0);
    };
    const auto room = static_cast<double>(most_in_doubt(k, list_capacity(gram.size(), k, Arithmetic::int8)));
    const double most = std::min(room, affordable_candidates(gram.size(), gram.source().columns()));
    const Trial trial = try_screen(gram, tiling, k, kth, team);
    if (trial.candidates > most) return std::nullopt;
    doubt = std::clamp(deviations * trial.errors, least_doubt, 1.);
  }

  const Range all{0, tiling.queries > 0 ? tiling.queries : gram.size()};
  Screening screening(gram, tiling, team);
  Search search(gram, screening, order, k, all.size(), doubt);
  if (!screening.run(std::bind_front(&Search::take_tile, &search))) return std::nullopt;

  std::atomic<Index> ties = 0;
  const Team searchers = team.sized_for(static_cast<double>(all.size() * k) * distance_cycles(gram.source().columns()));
  searchers.for_each(all.pieces(samples_a_task), [&](Index task) {
    const Range samples = all.piece(task, samples_a_task);
    for (Index i = samples.begin; i < samples.end; ++i) {
      const Index start = (tiling.queries > 0 ? i : order[i]) * k;
      if (out.squares == nullptr ? search.finish(i, out.indices + start)
                                 : search.finish_in_order(i, out.indices + start, out.squares + start))
        ++ties;
    }
  });
  return search.limits_held() ? std::optional<Index>(ties) : std::nullopt;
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
