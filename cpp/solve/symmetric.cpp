// Householder reduction to tridiagonal form, bisection for the values, and twisted factorisations for the vectors.
// Eigen's solver takes several times as long, and finds all the vectors or none: it passes over the matrix twice for
// each reflection, and its QR sweeps are one long chain of square roots. Here every lane follows its own eigenvalue.
// Where the values cluster, the vectors come from QL rotations, which every lane applies to a vector of its own.
#include "solve/symmetric.hpp"

#include <limits>

#include "engine/accumulate.hpp"
#include "kernels/simd.hpp"
#include "solve/rotations.hpp"
#include "solve/tolerances.hpp"

namespace layersim {
namespace {

constexpr Index lanes = width<double>;

// On `Rows` rows from i of the lower triangle: a −= v wᵀ + w vᵀ, which is the last reflection, and then y += a u, which
// starts the next one.
template <int Rows>
LAYERSIM_INLINE void update_rows(const Matrix& a, Index i, const double* v, const double* w, const double* u,
                                 double* y) {
  Vec<double> sums[Rows] = {};
  Vec<double> vi[Rows], wi[Rows], ui[Rows];  // NOLINT(readability-isolate-declaration)
  double* rows[Rows];
  for (int r = 0; r < Rows; ++r) {
    rows[r] = a.row(i + r);
    vi[r] = splat(v[i + r]);
    wi[r] = splat(w[i + r]);
    ui[r] = splat(u[i + r]);
  }
  const auto step = [&](Index j, auto near_diagonal) {
    const Vec<double> vj = load<double>(v + j);
    const Vec<double> wj = load<double>(w + j);
    const Vec<double> uj = load<double>(u + j);
    Vec<double> yj = load<double>(y + j);
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      Vec<double> x = load<double>(rows[r] + j) - vi[r] * wj - wi[r] * vj;
      store(rows[r] + j, x);
      if (near_diagonal) {
        // The diagonal entry is halved, since it is counted both along its row and down its column.
        const Vec<double> distance = static_cast<double>(i + r - j) - iota<double>();
        x = distance > 0 ? x : (distance == 0 ? x * 0.5 : Vec<double>{});
      }
      sums[r] += x * uj;
      yj += x * ui[r];
    }
    store(y + j, yj);
  };
  Index j = 0;
  for (; j + lanes <= i; j += lanes) step(j, std::false_type{});
  for (; j < i + Rows; j += lanes) step(j, std::true_type{});
  for (int r = 0; r < Rows; ++r) y[i + r] += sum(sums[r]);
}

void update_range(const Matrix& a, Range rows, const double* v, const double* w, const double* u, double* y) {
  constexpr int together = lanes >= 8 ? 4 : 2;
  Index i = rows.begin;
  for (; i + together <= rows.end; i += together) update_rows<together>(a, i, v, w, u, y);
  for (; i < rows.end; ++i) update_rows<1>(a, i, v, w, u, y);
}

// Finds eigenvalues first, first + 1, ... in increasing order, one in each lane, by counting the negative pivots of
// T − xI. Several vectors at once hide the latency of the division.
template <int Vectors>
void bisect(const Tridiagonal& t, double radius, Index first, double* out) {
  Vec<double> low[Vectors] = {};
  for (auto& bound : low) bound -= radius;
  for (int halving = 0; halving < 55; ++halving) {
    const double step = std::ldexp(radius, -halving);
    Vec<double> pivots[Vectors];
    Vec<double> below[Vectors] = {};
    for (auto& pivot : pivots) pivot = splat(1.);
    for (std::size_t i = 0; i < t.diagonal.size(); ++i) {
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) {
        // A zero pivot makes the next one infinite and the one after it finite again, which counts correctly.
        pivots[k] = (t.diagonal[i] - (low[k] + step)) - t.squared_left[i] / pivots[k];
        below[k] = pivots[k] < 0 ? below[k] + 1 : below[k];
      }
    }
    for (int k = 0; k < Vectors; ++k) {
      low[k] = below[k] <= iota<double>() + static_cast<double>(first + k * lanes) ? low[k] + step : low[k];
    }
  }
  for (int k = 0; k < Vectors; ++k) store(out + first + k * lanes, low[k]);
}

// The unit eigenvector of T for each lane's eigenvalue. T − xI is factored from both ends, and the vector grows
// outwards from the row where the two factorisations fit best (Parlett and Dhillon 1997).
void twisted_solve(const Tridiagonal& t, Vec<double> x, double least_pivot, Vec<double>* z) {
  const Index n = std::ssize(t.diagonal);
  const Buffer<Vec<double>> down(n);
  const Buffer<Vec<double>> up(n);
  const auto safe = [&](Vec<double> pivot) { return magnitude(pivot) < least_pivot ? splat(least_pivot) : pivot; };
  down[0] = safe(t.diagonal[0] - x);
  up[n - 1] = safe(t.diagonal[n - 1] - x);
  for (Index i = 1, j = n - 2; i < n; ++i, --j) {
    down[i] = safe((t.diagonal[i] - x) - t.squared_left[i] / down[i - 1]);
    up[j] = safe((t.diagonal[j] - x) - t.squared_left[j + 1] / up[j + 1]);
  }

  Vec<double> best = splat(std::numeric_limits<double>::infinity());
  Vec<double> twist{};
  for (Index i = 0; i < n; ++i) {
    const Vec<double> misfit = magnitude(down[i] + up[i] - (t.diagonal[i] - x));
    twist = misfit < best ? splat(static_cast<double>(i)) : twist;
    best = smaller(misfit, best);
  }
  for (Index i = 0; i < n; ++i) z[i] = twist == static_cast<double>(i) ? splat(1.) : Vec<double>{};
  for (Index i = n - 2; i >= 0; --i) z[i] = twist > static_cast<double>(i) ? -t.left[i + 1] / down[i] * z[i + 1] : z[i];
  for (Index i = 1; i < n; ++i) z[i] = twist < static_cast<double>(i) ? -t.left[i] / up[i] * z[i - 1] : z[i];

  Vec<double> squares{};
  for (Index i = 0; i < n; ++i) squares += z[i] * z[i];
  const Vec<double> scale = 1 / square_root(squares);
  for (Index i = 0; i < n; ++i) z[i] = magnitude(z[i]) < 1e-100 ? Vec<double>{} : z[i] * scale;  // subnormals are slow
}

}  // namespace

Spectrum::Spectrum(Matrix matrix, Team team) : reflectors_(std::move(matrix)), taus_(reflectors_.rows) {
  constexpr int vectors = 4;
  const Index n = reflectors_.rows;
  tridiagonalise(team);

  double radius = 0;  // Gershgorin's bound
  for (Index i = 0; i < n; ++i) {
    radius = std::max(
        radius, std::abs(form_.diagonal[i]) + std::abs(form_.left[i]) + (i + 1 < n ? std::abs(form_.left[i + 1]) : 0));
  }
  // No entry is quite zero, so that no pivot is 0 / 0.
  for (const double entry : form_.left)
    form_.squared_left.push_back(entry * entry + (1e-40 * radius * radius + 1e-300));

  values_.resize(round_up(n, vectors * lanes));
  team.sized_for(static_cast<double>(40 * n * n))
      .for_each(radius > 0 ? divide_up(n, vectors * lanes) : 0, [&](Index task) {
        bisect<vectors>(form_, radius * (1 + 1e-9), task * vectors * lanes, values_.data());
      });
  values_.resize(n);
  std::ranges::reverse(values_);
}

// Eliminates the rows from the last up, so that what is left always starts at an aligned column.
void Spectrum::tridiagonalise(Team team) {
  const Matrix& a = reflectors_;
  const Index n = a.rows;
  form_.diagonal.resize(n);
  form_.left.resize(n);
  const Matrix vectors = Matrix::zeros(3 + team.size(), n);
  double* v = vectors.row(0);
  double* w = vectors.row(1);
  double* u = vectors.row(2);
  double* y = vectors.row(3);

  for (Index m = n - 1; m >= 0; --m) {
    const Index whole = padded(m + 1);
    form_.diagonal[m] = a.row(m)[m] - 2 * v[m] * w[m];
    if (m == 0) break;
    for (Index j = 0; j < m; ++j) u[j] = a.row(m)[j] - v[m] * w[j] - w[m] * v[j];
    std::fill(u + m, u + padded(n), 0.);

    // The reflection takes the row to a multiple of its last entry.
    const double squared = dot(u, u, whole);
    const double length = std::copysign(std::sqrt(squared), u[m - 1]);
    const double tau = taus_[m] = squared > 1e-280 ? 1 / (squared + length * u[m - 1]) : 0;
    form_.left[m] = -length;
    u[m - 1] += length;
    std::copy_n(u, m, a.row(m));

    // Each thread takes an equal area of the triangle, and sums its own y.
    const Team workers = team.sized_for(0.06 * static_cast<double>(m * m));
    const auto edge = [&](Index part) {
      return std::min(
          m,
          round_up(std::lround(static_cast<double>(m) * std::sqrt(static_cast<double>(part) / workers.size())), lanes));
    };
    workers.for_each(workers.size(), [&](Index part) {
      double* own = part == 0 ? y : vectors.row(3 + part);
      std::fill_n(own, padded(n), 0.);
      update_range(a, {edge(part), edge(part + 1)}, v, w, u, own);
    });
    for (Index part = 1; part < workers.size(); ++part) {
      for (Index j = 0; j < m; ++j) y[j] += vectors.row(3 + part)[j];
    }

    const double correction = tau * dot(u, y, whole) / 2;
    for (Index j = 0; j < m; ++j) y[j] = tau * (y[j] - correction * u[j]);
    std::swap(v, u);
    std::swap(w, y);
  }
}

// Applies the reflections, finishing one in the same pass that starts the next.
void Spectrum::reflect_back(double* lanes_of_vectors, const Matrix& result, Index first_column) const {
  auto* const vectors = reinterpret_cast<Vec<double>*>(lanes_of_vectors);
  constexpr int ways = 4;
  const Index n = reflectors_.rows;
  Vec<double> last{};
  for (Index m = 1; m <= n; ++m) {
    const double* previous = reflectors_.row(m - 1);
    const double* next = reflectors_.row(std::min(m, n - 1));
    Vec<double> sums[ways] = {};
    const auto step = [&](Index i, int way) {
      vectors[i] -= previous[i] * last;
      sums[way] += next[i] * vectors[i];
    };
    Index i = 0;
    for (; i + ways < m; i += ways) unrolled<ways>([&](int way) { step(i + way, way); });
    for (; i + 1 < m; ++i) step(i, 0);
    if (m < n) last = taus_[m] * ((sums[0] + sums[1]) + (sums[2] + sums[3]) + next[m - 1] * vectors[m - 1]);
  }
  for (Index i = 0; i < n; ++i) store(result.row(i) + first_column, vectors[i]);
}

bool Spectrum::separates(Index count, double accuracy) const {
  for (Index k = 1; k <= count && k < std::ssize(values_); ++k) {
    const double gap = values_[k - 1] - std::max(values_[k], 0.);
    if (!(gap * accuracy > double_rounding * values_[0])) return false;
  }
  return true;
}

Matrix Spectrum::leading_vectors(Index count, double accuracy, Team team) const {
  return separates(count, accuracy) ? separate_vectors({0, count}, team) : rotated_vectors(count, team);
}

// Vectors that were found on their own lean towards each other by the rounding over their gap. Taking that out moves
// their residuals by only the rounding, and each step of V(3I − VᵀV) / 2 squares what is left of it.
Matrix Spectrum::all_vectors(Team team) const {
  constexpr Index fewest_rows = 128;  // below which rotations are as quick
  constexpr double most_lean = 1e-5, last_lean = 1e-9;
  constexpr int most_steps = 3;
  const Index n = reflectors_.rows;
  if (n < fewest_rows || !separates(n, most_lean)) return rotated_vectors(n, team);
  Matrix vectors = separate_vectors({0, n}, team);
  for (int step = 0; step < most_steps; ++step) {
    const Matrix correction = product(vectors, vectors, team);
    double lean = 0;
    for (Index i = 0; i < n; ++i) {
      correction(i, i) -= 1;
      for (double& entry : correction[i]) lean = std::max(lean, std::abs(std::exchange(entry, -entry / 2)));
      correction(i, i) += 1;
    }
    vectors = times(vectors, correction, team);
    if (lean <= last_lean) return vectors;
  }
  return rotated_vectors(n, team);
}

Matrix Spectrum::rotated_vectors(Index count, Team team) const {
  const Index n = reflectors_.rows;
  const Rotations rotations(form_, team);
  Matrix result(n, count);
  const Range all{0, count};
  const Index group = Rotations::together * lanes;
  team.sized_for(static_cast<double>(n * n * count) / 2).for_each(all.pieces(group), [&](Index task) {
    const Range wanted = all.piece(task, group);
    const Buffer<double> vectors(n * group);
    rotations.eigenvectors(wanted, vectors.data());
    for (Index k = 0; k < wanted.size(); k += lanes) reflect_back(&vectors[k * n], result, wanted.begin + k);
  });
  return result;
}

Matrix Spectrum::separate_vectors(Range wanted, Team team) const {
  const Index count = wanted.size();
  const Index n = reflectors_.rows;
  Matrix result(n, count);
  const double least_pivot = 1e-30 * std::max(values_.front(), -values_.back()) + 1e-300;
  team.sized_for(static_cast<double>(n * n * count) / 8).for_each(divide_up(count, lanes), [&](Index task) {
    const Buffer<Vec<double>> z(n);
    const Vec<double> x =
        generate<double>([&](int lane) { return values_[wanted.begin + std::min(task * lanes + lane, count - 1)]; });
    twisted_solve(form_, x, least_pivot, z.data());
    reflect_back(reinterpret_cast<double*>(z.data()), result, task * lanes);
  });
  return result;
}

}  // namespace layersim
