// One set of kernels is read at random places. A row of each is interleaved with the others', so that one load serves
// several, and stays in cache for all the orders. The rows of the other set stream past, as far as the diagonal.
#include "reductions/permuted.hpp"

#include <numeric>
#include <stdexcept>

#include "kernels/simd.hpp"

namespace layersim {
namespace {

using Orders = std::span<const std::int32_t>;

// A strip interleaves so many kernels. The last may have half as many lanes, or one.
constexpr int strip_lanes = 2 * width<double>;

constexpr Index lanes_for(Index kernels) {
  return kernels > width<double> ? strip_lanes : kernels > 1 ? width<double> : 1;
}

// A piece of one row of the streamed kernels.
struct Stretch {
  Index start, count;          // in each kernel
  const std::int32_t* places;  // of each entry's counterpart in a strip
  Index to_next_row, to_next_places;
};

// Adds the products of `Rows` streamed kernels with those of a strip to `sums`.
template <int Rows, int Lanes>
[[gnu::noinline, gnu::flatten]] void multiply_stretch(const double* const* streamed, const double* strip,
                                                      const Stretch& stretch, double* sums, Index stride) {
  constexpr int lanes = std::min(Lanes, width<double>), vectors = Lanes / lanes;
  // So many sums must be under way at once to hide the latency of each.
  constexpr int busy = 8, ways = std::bit_ceil(static_cast<unsigned>(divide_up(busy, Index{Rows} * vectors)));
  constexpr int line = cache_line / sizeof(double);
  using Lane = std::conditional_t<lanes == 1, double, Vec<double>>;
  const auto at = [](const double* values) { return std::bit_cast<Lane>(load<double, lanes>(values)); };

  const double* rows[Rows];
  unrolled<Rows>([&](int r) { rows[r] = streamed[r] + stretch.start; });
  Lane partial[ways][Rows][vectors] = {};
  const auto step = [&](Index j, int way) {
    Lane entry[vectors];
    unrolled<vectors>([&](Index v) { entry[v] = at(strip + Index{stretch.places[j]} * Lanes + v * lanes); });
    unrolled<Rows * vectors>(
        [&](int k) { partial[way][k / vectors][k % vectors] += rows[k / vectors][j] * entry[k % vectors]; });
  };
  Index j = 0;
  for (; j + line <= stretch.count; j += line) {
    unrolled<Rows>([&](int r) { __builtin_prefetch(rows[r] + j + stretch.to_next_row, 0, 2); });
    __builtin_prefetch(stretch.places + j + stretch.to_next_places, 0, 2);
    unrolled<line>([&](int u) { step(j + u, u % ways); });
  }
  for (; j < stretch.count; ++j) step(j, 0);
  unrolled<Rows * vectors>([&](int k) {
    double* out = sums + k / vectors * stride + Index{k % vectors} * lanes;
    Lane total = at(out);
    unrolled<ways>([&](int way) { total += partial[way][k / vectors][k % vectors]; });
    std::memcpy(out, &total, sizeof total);
  });
}

// The same, for counts known only at run time.
template <int Most = isa::rows, class... Arguments>
void multiply_some(Index rows, Index lanes, const Arguments&... arguments) {
  if constexpr (Most > 1) {
    if (rows < Most) {
      multiply_some<Most - 1>(rows, lanes, arguments...);
      return;
    }
  }
  (lanes == strip_lanes ? multiply_stretch<Most, strip_lanes>
   : lanes > 1          ? multiply_stretch<Most, width<double>>
                        : multiply_stretch<Most, 1>)(arguments...);
}

// Row `a` of each kernel, in strips. The diagonal is halved, since only one triangle is summed.
void interleave(KernelValues kernels, Index a, Index n, double* strips) {
  for_each_piece({0, std::ssize(kernels)}, strip_lanes, [&](Range some) {
    const Index lanes = lanes_for(some.size());
    double* strip = strips + some.begin * n;
    for (Index j = 0; j < n; ++j) {
      for (Index k = 0; k < some.size(); ++k) strip[j * lanes + k] = kernels[some.begin + k][a * n + j];
    }
    for (Index k = 0; k < some.size(); ++k) strip[a * lanes + k] /= 2;
  });
}

// Half of the products, from these rows of the gathered kernels: a row for each order and streamed kernel.
Matrix half_products(KernelValues streamed, KernelValues gathered, Orders orders, Orders inverses, Range rows, Index n,
                     Team team) {
  // A stretch of all the streamed rows stays in the first-level cache from one strip to the next.
  const Index length = gathered.size() > 1 ? 256 : n;
  const Index count = std::ssize(orders) / n, kernels = std::ssize(streamed);
  const Matrix strips = Matrix::zeros(1, n * round_up(std::ssize(gathered), strip_lanes));
  Matrix sums = Matrix::zeros(count * kernels, std::ssize(gathered));
  std::vector<Pair> visits(count);  // a streamed row, and the order that takes it to the gathered one
  for (Index a = rows.begin; a < rows.end; ++a) {
    team.check();
    interleave(gathered, a, n, strips.row(0));
    for (Index s = 0; s < count; ++s) visits[s] = {inverses[s * n + a], s};
    // Each visit then fetches the whole of the next, which is a little shorter.
    std::ranges::sort(visits, std::greater());
    for (Index v = 0; v < count; ++v) {
      const Index i = visits[v][0], s = visits[v][1];
      const Pair next = visits[std::min(v + 1, count - 1)];
      for_each_piece({0, i + 1}, length, [&](Range columns) {
        const Stretch stretch{i * n + columns.begin, columns.size(), &orders[s * n + columns.begin], (next[0] - i) * n,
                              (next[1] - s) * n};
        for_each_piece({0, std::ssize(gathered)}, strip_lanes, [&](Range strip) {
          for_each_piece({0, kernels}, isa::rows, [&](Range some) {
            multiply_some(some.size(), lanes_for(strip.size()), &streamed[some.begin], &strips(0, strip.begin * n),
                          stretch, &sums(s * kernels + some.begin, strip.begin), sums.stride);
          });
        });
      });
    }
  }
  return sums;
}

std::vector<std::int32_t> inverses_of(Orders orders, Index n) {
  std::vector<std::int32_t> inverses(orders.size(), -1);
  for (Index start = 0; start < std::ssize(orders); start += n) {
    for (std::int32_t i = 0; i < n; ++i) {
      const std::int32_t image = orders[start + i];
      if (image < 0 || image >= n || std::exchange(inverses[start + image], i) >= 0)
        throw std::invalid_argument("an order is not a permutation");
    }
  }
  return inverses;
}

}  // namespace

double permuted_cycles(Index kernels, Index products) {
  // Measured on Zen 3. Each is for half an entry, since only one triangle is summed.
  constexpr double cycles_a_read = 0.25, cycles_a_vector = 0.3;
  return cycles_a_read * static_cast<double>(kernels) + cycles_a_vector * static_cast<double>(products) / width<double>;
}

Values permuted_products(KernelValues first, KernelValues second, Orders orders, Index n, Team team) {
  constexpr Index tasks_a_thread = 8;
  const std::vector<std::int32_t> inverses = inverses_of(orders, n);
  const Index count = std::ssize(orders) / n, down = std::ssize(first), across = std::ssize(second);
  team = team.sized_for(static_cast<double>(count * n * n) * permuted_cycles(down + across, down * across));
  const Range rows{0, n};
  const Index height = team.size() > 1 ? divide_up(n, tasks_a_thread * team.size()) : n;

  // The streamed kernels come from memory for every order, so they had better be the fewer.
  const bool swapped = down > across;
  std::vector<Matrix> parts(rows.pieces(height));
  team.for_each(std::ssize(parts), [&](Index task) {
    parts[task] = swapped ? half_products(second, first, inverses, orders, rows.piece(task, height), n, team)
                          : half_products(first, second, orders, inverses, rows.piece(task, height), n, team);
  });

  Values products(count * down * across);
  for (const Matrix& part : parts) {
    double* out = products.data();
    for (Index s = 0; s < count; ++s) {
      for (Index k = 0; k < down; ++k) {
        for (Index l = 0; l < across; ++l) *out++ += 2 * (swapped ? part(s * across + l, k) : part(s * down + k, l));
      }
    }
  }
  return products;
}

}  // namespace layersim
