// Each estimate of a distance has a proven error bound, and only those whose bounds straddle a target's distance are
// recomputed in float64.
#include "reductions/nearer.hpp"

#include <atomic>

#include "kernels/simd.hpp"
#include "reductions/screening.hpp"

namespace layersim {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr Index lanes = width<double>;

// Beyond this many, bisecting a sample's targets is quicker than comparing each with vectors.
constexpr Index few_targets = 16 * lanes;

struct Target {
  double square;
  std::int32_t index, place;  // its place is the one that the caller gave it

  [[nodiscard]] auto key() const { return std::pair(square, index); }
};

class Counter {
 public:
  Counter(const Gram& gram, Screening& screening, const std::int32_t* order, Targets given, Team team)
      : gram_(gram),
        screening_(screening),
        order_(order),
        count_(given.count),
        targets_(std::ssize(given.indices)),
        nearer_(given.indices.size()) {
    for (Index i = 0; i < gram.size(); ++i) {
      if (i % tile_side == 0) team.check();
      for (std::int32_t place = 0; place < count_; ++place)
        targets_of(i)[place] = {given.squares[i * count_ + place], given.indices[i * count_ + place], place};
      std::ranges::sort(targets_of(i), {}, &Target::key);
      farthest_.push_back(targets_of(i).back().square);
    }
  }

  void take_tile(Range rows, Range columns, Gram::Tile tile) {
    const Side across(gram_, rows);
    const Side down(gram_, columns);
    const bool diagonal = rows == columns;
    // Between layers that are alike, few lines of a tile hold anything as near as their farthest target.
    alignas(64) double column_least[tile_side];
    std::fill_n(column_least, tile_side, diagonal ? -infinity : infinity);
    for (Index i = 0; i < rows.size(); ++i) {
      const double least = diagonal ? -infinity : least_bound(across, i, down, tile.row(i), column_least);
      if (least <= farthest_[rows.begin + i])
        take_line(across, i, down, {diagonal ? i + 1 : 0, columns.size()}, tile.row(i));
    }
    const auto is_wanted = [&](Index j) { return column_least[j] <= farthest_[columns.begin + j]; };

    // A cache line's worth of columns at a time become lines too.
    constexpr Index strip = 8;
    alignas(64) double lines[strip][tile_side];
    for_each_piece({0, columns.size()}, strip, [&](Range some) {
      bool any = false;
      for (Index j = some.begin; j < some.end; ++j) any = any || is_wanted(j);
      if (!any) return;
      for (Index i = 0; i < rows.size(); i += lanes) {
        for (Index j = some.begin; j < some.end; j += lanes) {
          Vec<double> block[lanes];
          unrolled<lanes>([&](int r) { block[r] = load<double>(tile.row(std::min(i + r, rows.size() - 1)) + j); });
          transpose(block);
          unrolled<lanes>([&](int c) { store(lines[j - some.begin + c] + i, block[c]); });
        }
      }
      for (Index j = some.begin; j < some.end; ++j) {
        if (is_wanted(j)) take_line(down, j, across, {0, diagonal ? j : rows.size()}, lines[j - some.begin]);
      }
    });
  }

  [[nodiscard]] std::vector<std::int32_t> counts() const {
    std::vector<std::int32_t> totals(nearer_.size());
    for (Index i = 0; i < gram_.size(); ++i) {
      std::int32_t total = 0;
      for (Index t = i * count_; t < (i + 1) * count_; ++t)
        totals[i * count_ + targets_[t].place] = total += nearer_[t];
    }
    return totals;
  }

 private:
  // Bounds on the distances from one sample to a side's. They are infinite where the pair does not count.
  struct Line {
    Index sample, first, size;  // the size is a whole number of vectors
    alignas(64) double lower[tile_side];
    alignas(64) double upper[tile_side];
  };

  [[nodiscard]] std::span<Target> targets_of(Index i) const { return {&targets_[i * count_], std::size_t(count_)}; }

  // The least lower bound in a row of a tile. It also lowers that of each column.
  static double least_bound(const Side& own, Index i, const Side& others, const double* products,
                            double* column_least) {
    Vec<double> least = splat(infinity);
    for_each_estimate(own, i, others, {0, others.count}, products, [&](Index j, auto estimate, auto error) {
      const Vec<double> lower = estimate - error;
      least = smaller(lower, least);
      store(column_least + j, smaller(lower, load<double>(column_least + j)));
    });
    return -greatest(-least);
  }

  void take_line(const Side& own, Index i, const Side& others, Range wanted, const double* products) {
    if (wanted.size() <= 0) return;
    Line line;
    line.sample = own.first + i;
    line.first = others.first;
    line.size = round_up(wanted.end, lanes);
    for_each_estimate(own, i, others, {wanted.begin / lanes * lanes, line.size}, products,
                      [&](Index j, auto estimate, auto error) {
                        store(line.lower + j, estimate - error);
                        store(line.upper + j, estimate + error);
                      });
    for (double* bounds : {line.lower, line.upper}) {
      std::fill(bounds, bounds + wanted.begin, infinity);
      std::fill(bounds + wanted.end, bounds + line.size, infinity);
    }
    if (count_ <= few_targets) {
      compare_with_each(line);
    } else {
      bisect(line, wanted);
    }
  }

  // A line's exact distances, each found when it is first needed.
  class Exact {
   public:
    Exact(Counter& counter, const Line& line) : counter_(counter), line_(line) {}
    Exact(const Exact&) = delete;
    Exact& operator=(const Exact&) = delete;
    ~Exact() {
      if (wasted_ > 0) counter_.screening_.waste(wasted_);
    }

    [[nodiscard]] bool is_before(Index j, const Target& target) {
      const std::int32_t index = counter_.order_[line_.first + j];
      if (index == target.index) return false;
      if (!from_) {
        from_.emplace(counter_.gram_, line_.sample);
        std::fill_n(squares_, line_.size, -1.);
      }
      if (squares_[j] < 0) {
        squares_[j] = from_->to(line_.first + j);
        if (squares_[j] != target.square) ++wasted_;  // no finer screen could have parted a true tie
      }
      return std::pair(squares_[j], index) < target.key();
    }

   private:
    Counter& counter_;
    const Line& line_;
    std::optional<TiedDistances> from_;
    Index wasted_ = 0;
    double squares_[tile_side];
  };

  // From the farthest target inwards, until one has nothing before it.
  void compare_with_each(const Line& line) {
    const std::span<const Target> targets = targets_of(line.sample);
    Exact exact(*this, line);
    Index before = count_before(targets.back(), line, exact);
    for (Index t = count_ - 1; before > 0; --t) {
      const Index before_previous = t > 0 ? count_before(targets[t - 1], line, exact) : 0;
      add(line.sample, t, before - before_previous);
      before = before_previous;
    }
  }

  static Index count_before(const Target& target, const Line& line, Exact& exact) {
    const Vec<double> square = splat(target.square);
    decltype(square < Vec<double>{}) surely{}, perhaps{};  // a comparison gives −1 where it holds
    for (Index j = 0; j < line.size; j += lanes) {
      surely -= load<double>(line.upper + j) < square;
      perhaps -= load<double>(line.lower + j) <= square;
    }
    Index before = sum(surely);
    if (sum(perhaps) == before) return before;
    for (Index j = 0; j < line.size; j += lanes) {
      unsigned doubtful =
          isa::at_most(load<double>(line.lower + j), square) & isa::at_most(square, load<double>(line.upper + j));
      for (; doubtful != 0; doubtful &= doubtful - 1)
        before += exact.is_before(j + std::countr_zero(doubtful), target) ? 1 : 0;
    }
    return before;
  }

  void bisect(const Line& line, Range wanted) {
    const std::span<const Target> targets = targets_of(line.sample);
    Exact exact(*this, line);
    for (Index j = wanted.begin; j < wanted.end; ++j) {
      if (line.lower[j] > targets.back().square) continue;
      // The first target that is not surely nearer, with no branch to mispredict.
      Index t = 0;
      for (Index left = count_; left > 1; left -= left / 2)
        t += targets[t + left / 2 - 1].square < line.lower[j] ? left / 2 : 0;
      while (t < count_ && targets[t].square <= line.upper[j] && !exact.is_before(j, targets[t])) ++t;
      if (t < count_) add(line.sample, t, 1);
    }
  }

  void add(Index sample, Index target, Index count) {
    if (count > 0) nearer_[sample * count_ + target].fetch_add(static_cast<int>(count), std::memory_order_relaxed);
  }

  const Gram& gram_;
  Screening& screening_;
  const std::int32_t* order_;
  Index count_;
  Buffer<Target> targets_;                         // each sample's, nearest first
  std::vector<std::atomic<std::int32_t>> nearer_;  // than each target, and not than the one before
  std::vector<double> farthest_;                   // the distance of each sample's last target
};

}  // namespace

std::optional<std::vector<std::int32_t>> count_nearer(Gram& gram, Tiling tiling, const std::int32_t* order,
                                                      Targets targets, Team team) {
  if (gram.recipe().arithmetic == Arithmetic::int8) {
    // A few samples seldom show the rare target that lies far away, among a crowd.
    constexpr double caution = 8;
    const auto farthest = [&](Index i, std::span<const double>) {
      return std::ranges::max(targets.squares.subspan(i * targets.count, targets.count));
    };
    if (caution * try_screen(gram, tiling, 0, farthest, team).candidates >
        affordable_candidates(gram.size(), gram.source().columns()))
      return std::nullopt;
  }
  Screening screening(gram, tiling, team);
  Counter counter(gram, screening, order, targets, team);
  if (!screening.run(std::bind_front(&Counter::take_tile, &counter))) return std::nullopt;
  return counter.counts();
}

}  // namespace layersim
