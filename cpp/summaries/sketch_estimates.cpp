// The products of linear kernels from the moments of sketched rows, and their errors by the jackknife over the random
// directions. Throughout, part 0 of a sketch is its leading coordinates and part 1 its random ones.
#include "passes/held_rows.hpp"
#include "summaries/estimates.hpp"

namespace layersim {
namespace {

using ByPart = std::array<double, 2>;
using ByParts = std::array<ByPart, 2>;

// One layer's sketched rows.
struct Side {
  Index leading, random, rest;
  Values units;    // of each column of the moments, in those of the sketch
  Values mean;     // of each coordinate
  Values squares;  // each coordinate's centred sum of squares
  ByPart traces{};
  double length_squares = 0;  // the centred sums of squares of the squared lengths, whose rounding debiasing feels

  Side(const ColumnStats& stats, const Sketch& sketch)
      : leading(sketch.leading),
        random(sketch.random),
        rest(sketch.rest()),
        units(each(stats.exponents, [](int exponent) { return std::ldexp(1., exponent); })) {
    for (Index j = 0; j < sketch.width(); ++j) {
      const double own = stats.squares[j] * square(units[j]);
      (j < coordinates() ? traces[part(j)] : length_squares) += own;
      if (j >= coordinates()) continue;
      mean.push_back((stats.shift[j] + stats.offset[j]) * units[j]);
      squares.push_back(own);
    }
  }

  [[nodiscard]] Index coordinates() const { return leading + random; }
  [[nodiscard]] Index part(Index j) const { return j < leading ? 0 : 1; }
  [[nodiscard]] Range columns(Index of_part) const {
    return of_part == 0 ? Range{0, leading} : Range{leading, coordinates()};
  }
  // How many directions each of so many random ones stands for.
  [[nodiscard]] double weight(Index count) const { return count > 0 ? as_real(rest) / as_real(count) : 0; }
  [[nodiscard]] double unsampled() const { return random > 0 ? 1 - as_real(random) / as_real(rest) : 0; }
  [[nodiscard]] double trace() const { return traces[0] + weight(random) * traces[1]; }
};

// The three sums that make a product of linear kernels.
struct Terms {
  double norm, quartic, traces;  // ‖X̄ᵀȲ‖², Σ‖x̄‖²‖ȳ‖² and the product of the traces

  [[nodiscard]] double product(bool debiased, Index n) const {
    return debiased ? u_centred(norm, quartic, traces, n) : norm;
  }
};

// Unbiased estimates of ‖A‖² and tr(A)² for a symmetric d × d matrix, from those of its part in m random directions.
ByPart unprojected(double norm, double squared_trace, double m, double d) {
  if (m == 0) return {0, 0};
  const double traceless = (norm - squared_trace / m) * (d - 1) * (d + 2) / ((m - 1) * (m + 2));
  const double whole_trace = square(d / m) * (squared_trace - 2 * m * (d - m) / (d * (d - 1) * (d + 2)) * traceless);
  return {traceless + whole_trace / d, whole_trace};
}

// The terms of one block, by the parts of its two layers.
struct PartTerms {
  ByParts norms{}, quartics{};
  ByParts traces;  // by side, and then by part
  Pair random;

  [[nodiscard]] Terms whole(const Side& first, const Side& second) const {
    const ByPart left{1, first.weight(random[0])};
    const ByPart right{1, second.weight(random[1])};
    const bool own = &first == &second;
    Terms terms{};
    for (const Index a : {0, 1}) {
      for (const Index b : {0, 1}) {
        if (own && a + b == 2) continue;
        terms.norm += left[a] * right[b] * norms[a][b];
        terms.quartic += left[a] * right[b] * quartics[a][b];
        terms.traces += left[a] * right[b] * traces[0][a] * traces[1][b];
      }
    }
    if (!own) return terms;
    // A layer meets itself in the same random directions, so they cannot be weighed as if they were independent.
    const Terms among = among_random(first);
    return {terms.norm + among.norm, terms.quartic + among.quartic, terms.traces + among.traces};
  }

  [[nodiscard]] Terms among_random(const Side& side) const {
    const auto [norm, squared_trace] =
        unprojected(norms[1][1], square(traces[0][1]), as_real(random[0]), as_real(side.rest));
    return {norm, unprojected(quartics[1][1], quartics[1][1], as_real(random[0]), as_real(side.rest))[0],
            squared_trace};
  }

  // Without one random direction of a side, which has these squares against the other side's parts and this variance.
  // Its share of each row's squared length is taken to be its share of their sum.
  void drop(Index side, ByPart squares, double variance) {
    const double left = traces[side][1] > 0 ? 1 - variance / traces[side][1] : 0;
    for (const Index other : {0, 1}) {
      (side == 0 ? norms[1][other] : norms[other][1]) -= squares[other];
      (side == 0 ? quartics[1][other] : quartics[other][1]) *= left;
    }
    traces[side][1] -= variance;
    --random[side];
  }
};

struct BlockEstimate {
  Terms terms;
  double product;
  double rounding;
  // For each side and each of its random directions. Their squares add up to the jackknife's variance.
  std::array<Values, 2> deviations;
  // The variance that comes from pairs of random directions, which the jackknife counts twice.
  double interaction = 0;
};

class BlockReader {
 public:
  BlockReader(const Matrix& block, const Side& first, const Side& second, Index n)
      : sides_{&first, &second},
        n_(n),
        sums_{.traces = {first.traces, second.traces}, .random = {first.random, second.random}},
        squares_{std::vector<ByPart>(first.random), std::vector<ByPart>(second.random)} {
    Values row(block.columns);
    for (Index j = 0; j < block.rows; ++j) {
      for (Index k = 0; k < block.columns; ++k) row[k] = block(j, k) * first.units[j] * second.units[k];
      add_lengths(j, row);
      if (j < first.coordinates()) add_squares(j, row);
    }
    for (const Index a : {0, 1}) {
      for (const Index b : {0, 1}) sums_.quartics[a][b] += first.traces[a] * second.traces[b] / as_real(n);
    }
  }

  [[nodiscard]] const PartTerms& sums() const { return sums_; }

  [[nodiscard]] BlockEstimate estimate(bool debiased) const {
    constexpr double moments_rounding = 1e-6;  // in float32, of the terms that cancel
    const Terms terms = sums_.whole(*sides_[0], *sides_[1]);
    const double lengths = std::sqrt(sides_[0]->length_squares) * std::sqrt(sides_[1]->length_squares);
    return {terms,
            terms.product(debiased, n_),
            moments_rounding * (terms.norm + (debiased ? lengths : 0)),
            {deviations(0, debiased), own() ? Values() : deviations(1, debiased)},
            interaction()};
  }

 private:
  [[nodiscard]] bool own() const { return sides_[0] == sides_[1]; }

  // A part's squared length about the mean is, up to a constant, that about the centre less 2⟨mean, coordinates⟩.
  void add_lengths(Index j, std::span<const double> row) {
    const auto [first, second] = sides_;
    const bool is_length = j >= first->coordinates();
    for (const Index b : {0, 1}) {
      const Range part = second->columns(b);
      const double with_length =
          row[second->coordinates() + b] -
          2 * inner(row.subspan(part.begin, part.size()), std::span(second->mean).subspan(part.begin, part.size()));
      sums_.quartics[is_length ? j - first->coordinates() : first->part(j)][b] +=
          (is_length ? 1 : -2 * first->mean[j]) * with_length;
    }
  }

  void add_squares(Index j, std::span<double> row) {
    const auto [first, second] = sides_;
    const Index a = first->part(j);
    for (double& entry : row) entry *= entry;
    const std::span random = row.subspan(second->leading, second->random);
    const ByPart squares{total(row.first(second->leading)), total(random)};
    for (const Index b : {0, 1}) sums_.norms[a][b] += squares[b];
    for (Index k = 0; k < second->random; ++k) squares_[1][k][a] += random[k];
    if (a == 0) return;
    squares_[0][j - first->leading] = squares;
    if (own()) row[j] = 0;
    fourth_powers_ += inner(random, random);
  }

  [[nodiscard]] Values deviations(Index side, bool debiased) const {
    const Side& layer = *sides_[side];
    Values without = each_below(layer.random, [&](Index j) {
      const double variance = layer.squares[layer.leading + j];
      PartTerms rest = sums_;
      rest.drop(side, squares_[side][j], variance);
      if (own()) rest.drop(1, {squares_[0][j][0], squares_[0][j][1] - square(variance)}, variance);
      return rest.whole(*sides_[0], *sides_[1]).product(debiased, n_);
    });
    const double count = as_real(layer.random);
    const double mean = total(without) / count;
    for (double& value : without) value = (value - mean) * std::sqrt(layer.unsampled() * (count - 1) / count);
    return without;
  }

  // What a two-way analysis of variance leaves of the squared products of random directions.
  [[nodiscard]] double interaction() const {
    const auto [first, second] = sides_;
    if (first->random == 0 || second->random == 0) return 0;
    double residual = fourth_powers_;
    double sum = 0;
    for (const Index side : {0, 1}) {
      sum = 0;
      for (Index j = 0; j < sides_[side]->random; ++j) {
        const double line = squares_[side][j][1] - (own() ? square(first->squares[first->leading + j]) : 0);
        residual -= square(line) / as_real(sides_[1 - side]->random);
        sum += line;
      }
    }
    residual += square(sum) / as_real(first->random, second->random);
    return (own() ? 2 : 1) * residual * square(first->weight(first->random) * second->weight(second->random)) *
           first->unsampled() * second->unsampled();
  }

  std::array<const Side*, 2> sides_;
  Index n_;
  PartTerms sums_;
  std::array<std::vector<ByPart>, 2> squares_;  // of each side's random directions, against the other's parts
  double fourth_powers_ = 0;                    // among different random directions
};

// Of the score of a block, given those of its layers with themselves.
double error_of(const Sensitivity& score, const BlockEstimate& cross, const BlockEstimate& first,
                const BlockEstimate& second) {
  Deviations all;
  double twice = 0;
  if (&first == &second) {
    const double factor = score.to_cross + score.to_first + score.to_second;
    for (const double deviation : cross.deviations[0]) all.add(factor * deviation);
    twice = square(factor) * cross.interaction;
  } else {
    for (std::size_t j = 0; j < first.deviations[0].size(); ++j)
      all.add(score.to_cross * cross.deviations[0][j] + score.to_first * first.deviations[0][j]);
    for (std::size_t j = 0; j < second.deviations[0].size(); ++j)
      all.add(score.to_cross * cross.deviations[1][j] + score.to_second * second.deviations[0][j]);
    twice = square(score.to_cross) * cross.interaction + square(score.to_first) * first.interaction +
            square(score.to_second) * second.interaction;
  }
  const double variance = all.variance() - std::clamp(twice, 0., all.variance() / 2);
  const double rounding = score.to_cross * std::sqrt(first.rounding) * std::sqrt(second.rounding);
  return score.of_score(all.quantile() * std::sqrt(variance) + 2 * rounding);
}

}  // namespace

Alignments from_sketches(const Moments& moments, std::span<const Sketch> sketches, const AlignmentQuery& query,
                         Team team) {
  constexpr double cycles_an_entry = 3;
  const Blocks& blocks = moments.blocks;
  const auto sides = each_below(std::ssize(sketches), [&](Index i) { return Side(moments.layers[i], sketches[i]); });
  std::vector<BlockEstimate> estimates(blocks.size());
  team.side_by_side(blocks.size(), cycles_an_entry * square(as_real(sketches[0].width())), [&](Index b, Team) {
    estimates[b] =
        BlockReader(moments.products[b], sides[blocks[b][0]], sides[blocks[b][1]], moments.n).estimate(query.debiased);
  });
  const auto own = [&](Index i) -> const BlockEstimate& { return estimates[blocks.place(i, i)]; };

  Alignments found{blocks, each(estimates, [](const BlockEstimate& block) { return block.product; })};
  found.kernels = each_below(std::ssize(sides), [&](Index i) {
    if (sides[i].trace() == 0) found.clear(i);
    return Alignments::OfKernel{sides[i].trace(), own(i).terms.quartic, 2. * sketches[i].exponent};
  });
  found.errors = each_below(blocks.size(), [&](Index b) {
    const auto [i, j] = blocks[b];
    if (sides[i].trace() == 0 || sides[j].trace() == 0) return 0.;  // a constant layer's sketch is exact
    return error_of(Sensitivity(query, found, blocks[b]), estimates[b], own(i), own(j));
  });
  return found;
}

double missed_share(const Moments& moments, const Sketch& sketch) {
  const Side side(moments.layers[0], sketch);
  const PartTerms sums = BlockReader(moments.products[0], side, side, moments.n).sums();
  const double whole = sums.whole(side, side).product(true, moments.n);
  return whole > 0 ? std::clamp(sums.among_random(side).product(true, moments.n) / whole, 0., 1.) : 0;
}

}  // namespace layersim
