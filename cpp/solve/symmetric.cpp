// Householder reduction to tridiagonal form, then bisection. Eigen's solver does the same job in several times as long:
// it passes over the matrix twice for each reflection, and its QR sweeps are one long chain of square roots.
#include "solve/symmetric.hpp"

#include <limits>

namespace layersim {
namespace {

constexpr Index lanes = width<double>;

struct Tridiagonal {
  std::vector<double> diagonal, squared_off_diagonal;  // the second is 0 at first, then each entry left of the diagonal
};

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

// Eliminates the rows from the last up, so that what is left always starts at an aligned column.
Tridiagonal tridiagonalise(const Matrix& a, Team team) {
  const Index n = a.rows;
  Tridiagonal result{std::vector<double>(n), std::vector<double>(n)};
  const Matrix vectors(4, n);
  std::fill_n(vectors.row(0), 4 * vectors.stride, 0.);
  double* v = vectors.row(0);
  double* w = vectors.row(1);
  double* u = vectors.row(2);
  double* y = vectors.row(3);

  for (Index m = n - 1; m >= 0; --m) {
    if (m % 16 == 0) team.check();
    const Index whole = padded(m + 1);
    result.diagonal[m] = a.row(m)[m] - 2 * v[m] * w[m];
    if (m == 0) break;
    for (Index j = 0; j < m; ++j) u[j] = a.row(m)[j] - v[m] * w[j] - w[m] * v[j];
    std::fill(u + m, u + padded(n), 0.);
    const double squared = dot(u, u, whole);
    result.squared_off_diagonal[m] = squared;

    // The reflection I − τ u uᵀ takes the row to a multiple of its last entry.
    const double length = std::copysign(std::sqrt(squared), u[m - 1]);
    const double tau = squared > 1e-280 ? 1 / (squared + length * u[m - 1]) : 0;
    u[m - 1] += length;

    std::fill_n(y, padded(n), 0.);
    constexpr int together = lanes >= 8 ? 4 : 2;
    Index i = 0;
    for (; i + together <= m; i += together) update_rows<together>(a, i, v, w, u, y);
    for (; i < m; ++i) update_rows<1>(a, i, v, w, u, y);

    const double correction = tau * dot(u, y, whole) / 2;
    for (Index j = 0; j < m; ++j) y[j] = tau * (y[j] - correction * u[j]);
    std::swap(v, u);
    std::swap(w, y);
  }
  return result;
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
        pivots[k] = (t.diagonal[i] - (low[k] + step)) - t.squared_off_diagonal[i] / pivots[k];
        below[k] = pivots[k] < 0 ? below[k] + 1 : below[k];
      }
    }
    for (int k = 0; k < Vectors; ++k) {
      low[k] = below[k] <= iota<double>() + static_cast<double>(first + k * lanes) ? low[k] + step : low[k];
    }
  }
  for (int k = 0; k < Vectors; ++k) store(out + first + k * lanes, low[k]);
}

}  // namespace

std::vector<double> symmetric_eigenvalues(Matrix matrix, Team team) {
  constexpr int vectors = 4;
  const Index n = matrix.rows;
  Tridiagonal t = tridiagonalise(matrix, team);

  double radius = 0;  // Gershgorin's bound
  for (Index i = 0; i < n; ++i) {
    const double below = i + 1 < n ? std::sqrt(t.squared_off_diagonal[i + 1]) : 0;
    radius = std::max(radius, std::abs(t.diagonal[i]) + std::sqrt(t.squared_off_diagonal[i]) + below);
  }
  std::vector<double> values(round_up(n, vectors * lanes));
  if (radius > 0) {
    for (double& entry : t.squared_off_diagonal) entry = std::max(entry, 1e-40 * radius * radius + 1e-300);  // no 0 / 0
    team.sized_for(static_cast<double>(40 * n * n)).for_each(divide_up(n, vectors * lanes), [&](Index task) {
      bisect<vectors>(t, radius * (1 + 1e-9), task * vectors * lanes, values.data());
    });
  }
  values.resize(n);
  std::ranges::reverse(values);
  return values;
}

}  // namespace layersim
