#include "passes/held_rows.hpp"

namespace layersim {
namespace {

constexpr Index most_held = 32;
constexpr double outlying = 1e4;     // times the median squared distance from the centre
constexpr double least_left = 1e-3;  // of a norm after debiasing; with more left, no row is far enough out to matter

double median_of(Values values) {
  const auto [lower, upper] = ranked_values(values, (std::ssize(values) - 1) / 2);
  return values.size() % 2 == 1 ? lower : lower / 2 + upper / 2;
}

// Raises each row's remoteness to its squared distance over the median of those.
void raise(Values& remoteness, const Values& squares) {
  constexpr double least_median = 1e-30;  // of the largest
  const double typical = std::max(median_of(squares), least_median * std::ranges::max(squares));
  for (std::size_t a = 0; a < squares.size() && typical > 0; ++a)
    remoteness[a] = std::max(remoteness[a], squares[a] / typical);
}

// From the median of a few rows, since an outlier among so few drags the mean far from the others.
Values squares_about_median(const Matrix& rows) {
  constexpr Index sampled_rows = 16;
  double peak = 0;
  for (Index a = 0; a < rows.rows; ++a) {
    for (const double value : rows[a]) peak = std::max(peak, std::abs(value));
  }
  const double scale = peak > 0 ? std::ldexp(1., -std::clamp(std::ilogb(peak), -1000, 1000)) : 1;
  const Index step = std::max<Index>(1, rows.rows / sampled_rows);
  const Values centre = each_below(rows.columns, [&](Index j) {
    return median_of(each_below(divide_up(rows.rows, step), [&](Index a) { return scale * rows(a * step, j); }));
  });
  return each_below(rows.rows, [&](Index a) {
    double sum = 0;
    for (Index j = 0; j < rows.columns; ++j) sum += square(scale * rows(a, j) - centre[j]);
    return sum;
  });
}

// The rows in order, most remote first.
std::vector<Index> by_remoteness(const Values& remoteness) {
  std::vector<Index> order = each_below(std::ssize(remoteness), [](Index a) { return a; });
  std::ranges::sort(order, {}, [&](Index a) { return std::pair(-remoteness[a], a); });
  return order;
}

std::vector<Index> outlying_rows(Layers layers, Team team) {
  constexpr Index few_rows = 1000;
  const Index n = layers[0].rows;
  Values remoteness(n);
  Values squares(n);
  for (const Layer& layer : layers) {
    row_squares(layer.reframed(finely_centred, team).source, squares.data(), team);
    if (std::ranges::max(squares) * 2 * most_held <= total(squares)) continue;
    raise(remoteness, n < few_rows ? squares_about_median(values_of(layer, team)) : squares);
  }
  std::vector<Index> rows = by_remoteness(remoteness);
  rows.resize(
      std::min<Index>({most_held, n / 2, std::ranges::count_if(remoteness, [](double r) { return r > outlying; })}));
  std::ranges::sort(rows);
  return rows;
}

std::vector<Layer> taken(Layers layers, const std::vector<Index>& rows) {
  return each(layers, [&](const Layer& layer) { return layer.take(rows); });
}

std::vector<Matrix> copied(Layers layers, Team team) {
  return each(layers, [&](const Layer& layer) { return values_of(layer, team); });
}

std::vector<Layer> as_layers(std::span<const Matrix> held) {
  return each(held, [](const Matrix& rows) { return Layer::reading(view_of(rows)); });
}

// The totals of the same rows, with only so many of the most remote still held.
Totals holding(Index count, std::span<const Matrix> held, const Moments& moments, Team team) {
  Values remoteness(held[0].rows);
  for (const Matrix& rows : held) raise(remoteness, squares_about_median(rows));
  const std::vector<Index> order = by_remoteness(remoteness);
  const std::vector<Layer> layers = as_layers(held);
  Totals totals{
      exact_moments(taken(layers, {order.begin() + count, order.end()}), moments.blocks, Wanted::cubics, team),
      copied(taken(layers, {order.begin(), order.begin() + count}), team)};
  totals.moments.absorb(moments, team);
  return totals;
}

// What one layer's held rows add to its kernel.
struct HeldTerms {
  Matrix rows;     // less the other rows' mean
  Values sum;      // of those
  Matrix kernel;   // among them, with a diagonal of zeros
  Values margins;  // its row sums, to which the other rows add nothing, since they sum to zero

  HeldTerms(const Matrix& values, const ColumnStats& centre, Team team) : sum(values.columns) {
    rows = values_of(framed_by(Layer::reading(view_of(values)), {.centre = centre}, team), team);
    kernel = Matrix::of(rows.rows, rows.rows, [&](Index a, Index b) { return a == b ? 0 : inner(rows[a], rows[b]); });
    for (Index a = 0; a < rows.rows; ++a) {
      std::ranges::transform(sum, rows[a], sum.begin(), std::plus());
      margins.push_back(total(kernel[a]));
    }
  }
};

UCentred u_centred(const Moments& bulk, std::span<const Matrix> held, Index n, Team team) {
  std::vector<HeldTerms> terms;
  for (Index i = 0; i < std::ssize(held) && n > bulk.n; ++i) terms.emplace_back(held[i], bulk.layers[i], team);
  const auto kernel_total = [&](Index i) {
    return (terms.empty() ? 0 : total(terms[i].margins)) - bulk.layers[i].trace();
  };

  UCentred result{{}, Values(bulk.layers.size()), each(bulk.layers, [](const ColumnStats& s) { return s.exponent; })};
  for (Index b = 0; b < bulk.blocks.size(); ++b) {
    const auto [i, j] = bulk.blocks[b];
    double entries = bulk.squared_norm(i, j, team) - bulk.quartics[b];
    double row_sums = bulk.quartics[b];
    if (!terms.empty()) {
      const Matrix pulled = times(terms[i].rows, bulk.products[b], team);
      for (Index a = 0; a < pulled.rows; ++a) {
        entries += 2 * inner(pulled[a], terms[j].rows[a]) + inner(terms[i].kernel[a], terms[j].kernel[a]);
        row_sums += inner(pulled[a], terms[j].sum);
      }
      row_sums += inner(terms[i].margins, terms[j].margins) - inner(terms[i].sum, bulk.cubics[b][0]) -
                  inner(terms[j].sum, bulk.cubics[b][1]);
    }
    result.products.push_back(Centring(n, true).product(entries, row_sums, kernel_total(i) * kernel_total(j)));
    if (i == j) result.sizes[i] = bulk.quartics[b] + entries;
  }
  return result;
}

}  // namespace

Totals with_rows_held(Layers layers, const Blocks& blocks, Team team) {
  const Index n = layers[0].rows;
  if (n <= too_few_to_judge) {
    for (const Layer& layer : layers) layer.require_finite(team);
    return {{.blocks = blocks}, copied(layers, team)};
  }
  BlockSums sums = sum_blocks(layers, blocks, recipe_for(Arithmetic::float64), Wanted::cubics, team);
  bool cancels = false;
  for (Index i = 0; i < std::ssize(layers); ++i) {
    const Index own = blocks.place(i, i);
    cancels = cancels || own_u_centred(sums, i, own) < least_left * sums.norms[own];
  }
  const std::vector<Index> outliers = cancels ? outlying_rows(layers, team) : std::vector<Index>();
  if (outliers.empty()) return {Moments::of(std::move(sums), blocks)};

  sums = {};
  std::vector<Index> rest = each_below(n, [](Index a) { return a; });
  std::erase_if(rest, [&](Index a) { return std::ranges::binary_search(outliers, a); });
  return {exact_moments(taken(layers, rest), blocks, Wanted::cubics, team), copied(taken(layers, outliers), team)};
}

void absorb_held_rows(Totals& totals, std::span<const Matrix> earlier, Team team) {
  totals.held = each_below(std::ssize(earlier), [&](Index i) {
    const Index before = earlier[i].rows;
    return Matrix::of(before + totals.held_rows(), earlier[i].columns,
                      [&](Index a, Index j) { return a < before ? earlier[i](a, j) : totals.held[i](a - before, j); });
  });
  if (totals.held_rows() > 2 * most_held) totals = holding(most_held, totals.held, totals.moments, team);
}

Moments with_held_rows_added(const Totals& totals, Team team) {
  Moments all = exact_moments(as_layers(totals.held), totals.blocks(), Wanted::blocks, team);
  all.absorb(totals.moments, team);
  return all;
}

UCentred u_centred(const Totals& totals, Team team) {
  if (totals.held_rows() == 0) return u_centred(totals.moments, {}, totals.rows(), team);
  // The moments set the centre, which must be near the ordinary rows.
  Totals split = totals.moments.n < totals.held_rows()
                     ? holding(totals.held_rows() / 2, totals.held, totals.moments, team)
                     : totals.copy();
  split.moments.rescale(with_held_rows_added(totals, team).layers);
  return u_centred(split.moments, split.held, totals.rows(), team);
}

}  // namespace layersim
