#include "reductions/row_angles.hpp"

#include <atomic>
#include <numbers>

#include "engine/framing.hpp"
#include "engine/read.hpp"

namespace layersim {
namespace {

constexpr Index lanes = width<double>;
constexpr Index patch_values = 1024, most_block_rows = 256, task_values = Index{1} << 15;

// Rows that are shorter than this, or that lie across memory, go side by side in the lanes of a vector.
constexpr Index short_row = 24;

// An arccosine divides its argument's rounding by the sine. Beyond this cosine that could pass 1e-12, so the angle
// comes from the chord between the unit rows.
constexpr double nearly_parallel = 1 - 1e-6;

// A row whose squared length lies outside these is read again, times or over the scale, which brings any finite one in.
constexpr double least_squares = 0x1p-500, most_squares = 0x1p500, range_scale = 0x1p600;

// The arcsines of values up to √½, by Taylor's series, within 1e-14 of their size. It works on four vectors at once.
void take_arcsines(double* values, Index count) {
  constexpr int terms = 40, ways = 4;
  static constexpr auto series = [] {
    std::array<double, terms> coefficients{1};
    for (int k = 1; k < terms; ++k)
      coefficients[k] = coefficients[k - 1] * (2 * k - 1) * (2 * k - 1) / (2 * k * (2 * k + 1));
    return coefficients;
  }();
  for (Index i = 0; i < count; i += ways * lanes) {
    Vec<double> x[ways];
    Vec<double> sums[ways] = {};
    unrolled<ways>([&](int w) { x[w] = load<double>(values + i + w * lanes); });
    for (int k = terms - 1; k >= 0; --k) unrolled<ways>([&](int w) { sums[w] = sums[w] * (x[w] * x[w]) + series[k]; });
    unrolled<ways>([&](int w) { store(values + i + w * lanes, sums[w] * x[w]); });
  }
}

Source rows_of(const Source& source, Range rows) {
  View view = source.view;
  view.rows.size = rows.size();
  if (view.rows.offsets != nullptr) {
    view.rows.offsets += rows.begin;
  } else {
    view.data += view.rows.at(rows.begin);
  }
  return {view};
}

Source with_row_factors(const Source& source, Values scales, Values gains) {
  const Values zeros(source.rows());
  return {source.view, nullptr,
          std::make_shared<const RowFrame>(RowFrame{std::move(scales), zeros, zeros, std::move(gains)})};
}

// The angles of layers of one width, a block of rows at a time.
class AngleBlocks {
 public:
  // The first pairs are each source with itself.
  AngleBlocks(Index sources, std::span<const Pair> pairs, Lanes axis, Team team)
      : pairs_(pairs),
        axis_(axis),
        team_(team),
        patches_(sources * patch_values),
        sums_(std::ssize(pairs), most_block_rows),
        chords_(1, most_block_rows) {}

  // Finds the rows' products, and counts each source's rows of zeros. Tells whether every value is finite.
  bool read_block(std::vector<Source> block, std::span<Index> zero_rows) {
    block_ = std::move(block);
    add_up(block_, pairs_, std::multiplies(), sums_);
    if (brought_into_range()) add_up(block_, pairs_, std::multiplies(), sums_);
    for (Index i = 0; i < std::ssize(block_); ++i) {
      const std::span squares = sums_[i].first(rows());
      if (!std::isfinite(total_of(squares.data(), rows()))) return false;
      zero_rows[i] += std::ranges::count(squares, 0.);
      for (double& each : squares) each = each > 0 ? 1 / std::sqrt(each) : 0;  // now the gain that gives unit length
    }
    return true;
  }

  // Of a pair of different sources. It writes the cosines, and gives the sum of the angles.
  double angles(Index pair, double* __restrict cosines) {
    const auto [a, b] = pairs_[pair];
    const Index count = rows();
    Index parallel = 0;
    for (Index i = 0; i < count; ++i) {
      cosines[i] = sums_(pair, i) * sums_(a, i) * sums_(b, i);
      parallel += std::abs(cosines[i]) > nearly_parallel ? 1 : 0;
    }
    // The squared chord to the second row, or to its opposite if that is nearer.
    double* __restrict chords = chords_.row(0);
    if (parallel > 0) {
      measure_chords(a, b, cosines);
      for (Index i = 0; i < count; ++i) cosines[i] = std::copysign(1 - chords[i] / 2, cosines[i]);
    } else {
      for (Index i = 0; i < count; ++i) chords[i] = 2 - 2 * std::abs(cosines[i]);
    }
    alignas(64) double halves[most_block_rows] = {};
    for (Index i = 0; i < count; ++i) halves[i] = std::sqrt(chords[i]) / 2;
    take_arcsines(halves, count);
    for (Index i = 0; i < count; ++i) halves[i] = cosines[i] < 0 ? std::numbers::pi / 2 - halves[i] : halves[i];
    return 2 * total_of(halves, most_block_rows);
  }

 private:
  [[nodiscard]] Index rows() const { return block_[0].rows(); }

  // Each row's sum of term(x, y) over its columns, for each pair.
  template <class Term>
  void add_up(std::span<const Source> sources, std::span<const Pair> pairs, Term term, const Matrix& sums) const {
    const bool by_rows = axis_ == Lanes::features;
    const Range across{0, by_rows ? sources[0].columns() : rows()};
    const Range along{0, by_rows ? rows() : sources[0].columns()};
    const Index stride = std::min(by_rows ? patch_values : padding, round_up(across.size(), lanes));
    for (Index k = 0; k < std::ssize(pairs); ++k) std::fill_n(sums.row(k), padded(rows()), 0.);

    for_each_piece(along, patch_values / stride, [&](Range depth) {
      team_.check();
      for_each_piece(across, stride, [&](Range some) {
        for (Index s = 0; s < std::ssize(sources); ++s)
          read(sources[s], axis_, some, depth, Target<double>::row_major(&patches_[s * patch_values], stride));
        const Index vectors = some.pieces(lanes);
        for (Index k = 0; k < std::ssize(pairs); ++k) {
          const double* x = &patches_[pairs[k][0] * patch_values];
          const double* y = &patches_[pairs[k][1] * patch_values];
          const auto at = [&](Index d, Index v) {
            return term(load<double>(x + d * stride + v * lanes), load<double>(y + d * stride + v * lanes));
          };
          for (Index d = 0; d < depth.size() && by_rows; ++d)
            sums(k, depth.begin + d) += sum(sum_of(vectors, [&](Index v) { return at(d, v); }));
          for (Index v = 0; v < vectors && !by_rows; ++v)
            deposit(&sums(k, some.begin + v * lanes), sum_of(depth.size(), [&](Index d) { return at(d, v); }), true);
        }
      });
    });
  }

  // Tells whether any source needed a scale.
  bool brought_into_range() {
    bool scaled = false;
    for (Index i = 0; i < std::ssize(block_); ++i) {
      const std::span squares = sums_[i].first(rows());
      const auto is_outside = [](double each) { return each < least_squares || each > most_squares; };
      if (block_[i].view.dtype != DType::float64 || std::ranges::none_of(squares, is_outside)) continue;
      Values scales(rows());
      std::ranges::transform(squares, scales.begin(), [](double each) {
        return each < least_squares ? range_scale : each > most_squares ? 1 / range_scale : 1;
      });
      block_[i] = with_row_factors(block_[i], std::move(scales), Values(rows(), 1));
      scaled = true;
    }
    return scaled;
  }

  void measure_chords(Index a, Index b, const double* cosines) {
    const auto unit = [&](Index source) {
      Values gains(sums_.row(source), sums_.row(source) + rows());
      for (Index i = 0; i < rows() && source == b; ++i) gains[i] = std::copysign(gains[i], cosines[i]);
      const Source& given = block_[source];
      return with_row_factors(given, given.row_frame ? given.row_frame->scale : Values(rows(), 1), std::move(gains));
    };
    const Source both[] = {unit(a), unit(b)};
    constexpr Pair only[] = {{0, 1}};
    add_up(both, only, [](Vec<double> x, Vec<double> y) { return (x - y) * (x - y); }, chords_);
  }

  std::span<const Pair> pairs_;
  Lanes axis_;
  Team team_;
  std::vector<Source> block_;
  Buffer<double> patches_;
  Matrix sums_, chords_;
};

// Of sources of one width, whose first pairs are each with itself.
AngleSums of_one_width(std::span<const Source> sources, std::span<const Pair> pairs, Team team, double* each_cosine) {
  constexpr Index most_tasks = 256;  // since each keeps its sums until all are done
  constexpr double cycles_a_value = 0.3, cycles_a_row = 10;
  const Index count = std::ssize(sources);
  const Index p = sources[0].columns();
  const Range all{0, sources[0].rows()};
  const Lanes axis = sources[0].view.row_major() && p >= short_row ? Lanes::features : Lanes::samples;
  const Index height = std::clamp<Index>(task_values / p, axis == Lanes::features ? 1 : padding, most_block_rows);
  const Index task_rows = round_up(std::max(task_values / p + 1, all.size() / most_tasks), height);
  const AngleSums none{0, Values(pairs.size()), Values(pairs.size()), std::vector<Index>(count)};
  std::vector<AngleSums> parts(all.pieces(task_rows), none);
  std::atomic<bool> finite = true;

  const double row_cycles =
      static_cast<double>(pairs.size()) * (cycles_a_value * static_cast<double>(p) + cycles_a_row);
  team.sized_for(static_cast<double>(all.size()) * row_cycles).for_each(std::ssize(parts), [&](Index task) {
    AngleBlocks blocks(count, pairs, axis, team);
    AngleSums part = none;
    for_each_piece(all.piece(task, task_rows), height, [&](Range rows) {
      std::vector<Source> block;
      block.reserve(count);
      for (const Source& source : sources) block.push_back(rows_of(source, rows));
      if (!blocks.read_block(std::move(block), part.zero_rows)) finite = false;
      alignas(64) double cosines[most_block_rows];
      for (Index k = count; k < std::ssize(pairs) && finite; ++k) {
        part.angles[k] += blocks.angles(k, cosines);
        part.cosines[k] += total_of(cosines, rows.size());
        if (each_cosine != nullptr && k == count) std::copy_n(cosines, rows.size(), each_cosine + rows.begin);
      }
      part.n += rows.size();
    });
    parts[task] = std::move(part);
  });
  if (!finite) throw BadValue(0, 0);
  AngleSums found = none;
  for (const AngleSums& part : parts) found.absorb(part);
  std::fill_n(found.cosines.begin(), count, static_cast<double>(found.n));
  return found;
}

}  // namespace

void AngleSums::absorb(const AngleSums& other) {
  if (other.n == 0) return;
  if (n == 0) {
    *this = other;
    return;
  }
  n += other.n;
  std::ranges::transform(cosines, other.cosines, cosines.begin(), std::plus());
  std::ranges::transform(angles, other.angles, angles.begin(), std::plus());
  std::ranges::transform(zero_rows, other.zero_rows, zero_rows.begin(), std::plus());
}

AngleSums sum_angles(std::span<const Source> sources, std::span<const Pair> pairs, Team team, double* each_cosine) {
  AngleSums found{sources[0].rows(), Values(pairs.size()), Values(pairs.size()), std::vector<Index>(sources.size())};
  std::vector<Index> places(sources.size(), -1);  // among those of the same width
  for (Index first = 0; first < std::ssize(sources); ++first) {
    if (places[first] >= 0) continue;
    const auto is_member = [&](Index i) { return sources[i].columns() == sources[first].columns(); };
    std::vector<Source> members;
    std::vector<Pair> among;
    for (Index i = first; i < std::ssize(sources); ++i) {
      if (!is_member(i)) continue;
      places[i] = std::ssize(members);
      members.push_back(sources[i]);
      among.push_back({places[i], places[i]});
    }
    std::vector<Pair> links;  // from a place in `pairs` to one in `among`
    for (Index k = 0; k < std::ssize(pairs); ++k) {
      const auto [i, j] = pairs[k];
      if (!is_member(i) || !is_member(j)) continue;
      links.push_back({k, i == j ? places[i] : std::ssize(among)});
      if (i != j) among.push_back({places[i], places[j]});
    }
    const AngleSums sums = of_one_width(members, among, team, each_cosine);
    for (const auto [to, from] : links) {
      found.cosines[to] = sums.cosines[from];
      found.angles[to] = sums.angles[from];
    }
    for (Index i = first; i < std::ssize(sources); ++i) {
      if (is_member(i)) found.zero_rows[i] = sums.zero_rows[places[i]];
    }
  }
  return found;
}

}  // namespace layersim
