// Checks the core against plain loops, without Python, so that it can be cross-compiled and run under an emulator.
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

#include "engine/cores.hpp"
#include "engine/framing.hpp"
#include "kernels/exp.hpp"
#include "reductions/kernel_sums.hpp"
#include "reductions/moments.hpp"
#include "reductions/neighbors.hpp"
#include "reductions/ranks.hpp"
#include "solve/singular.hpp"
#include "solve/symmetric.hpp"
#include "solve/whiten.hpp"

namespace layersim {
namespace {

int passed = 0;
int failed = 0;

void expect(bool condition, const std::string& what) {
  ++(condition ? passed : failed);
  if (!condition) std::printf("FAILED: %s\n", what.c_str());
}

struct Data {
  Index n, p;
  std::vector<float> values;
  std::vector<double> means;

  Data(Index rows, Index columns) : n(rows), p(columns), values(rows * columns), means(columns) {
    std::mt19937 generator(static_cast<unsigned>(rows * 1000 + columns));
    for (float& value : values) value = 5 + static_cast<float>(generator() % 100003) / 50000;
    for (Index k = 0; k < n * p; ++k) means[k % p] += values[k] / static_cast<double>(n);
  }

  [[nodiscard]] double centred(Index i, Index j) const { return values[i * p + j] - means[j]; }
  [[nodiscard]] double distance(Index a, Index b) const {
    double total = 0;
    for (Index j = 0; j < p; ++j) total += std::pow(double{values[a * p + j]} - values[b * p + j], 2);
    return total;
  }
  [[nodiscard]] Source source() const {
    const auto* bytes = reinterpret_cast<const char*>(values.data());
    return {.view = {bytes, bytes + 4 * n * p, {n, 4 * p}, {p, 4}, DType::float32, 4}};
  }
};

struct Level {
  Arithmetic arithmetic;
  double tolerance;  // of one entry, relative to the diagonal
  bool folded = false;
};
constexpr Level levels[] = {{Arithmetic::float64, 1e-13},      {Arithmetic::float32, 2e-6},
                            {Arithmetic::int16, 2e-4},         {Arithmetic::float64, 1e-13, true},
                            {Arithmetic::float32, 2e-6, true}, {Arithmetic::int16, 2e-4, true}};

void test_moments(Index n, Index p, Index q, Level level, Team team) {
  const Data data[] = {{n, p}, {n, q}};
  const Pair pairs[] = {{0, 0}, {0, 1}};
  const Recipe recipe{level.arithmetic, level.arithmetic == Arithmetic::int16, 0, level.folded};
  const Moments found = moments({data[0].source(), data[1].source()}, pairs, recipe, Wanted::blocks, team);
  double worst = 0;
  for (Index b = 0; b < 2; ++b) {
    for (Index r = 0; r < p; ++r) {
      for (Index c = 0; c < data[b].p; ++c) {
        double expected = 0;
        for (Index i = 0; i < n; ++i) expected += data[0].centred(i, r) * data[b].centred(i, c);
        const double error = std::abs(found.blocks[b].totals.row(r)[c] - expected) / (static_cast<double>(n) / 3);
        worst = error <= worst ? worst : error;
      }
    }
  }
  expect(worst < level.tolerance, "moments of " + std::to_string(n) + " x " + std::to_string(p));
}

void test_sample_route(Index n, Index p, Gram::Mode mode, Level level, Team team) {
  const Data data(n, p);
  Gram gram(centred(data.source(), team), mode, {.arithmetic = level.arithmetic, .folded = level.folded});
  const Tour tour{tile_side};

  constexpr Index k = 3;
  std::vector<std::int32_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::int32_t> found(n * k);
  bool right = nearest_neighbors(gram, tour, order.data(), k, found.data(), team).has_value();
  double expected = 0;
  for (Index i = 0; i < n; ++i) {
    std::vector<double> distances(n);
    for (Index j = 0; j < n; ++j) distances[j] = i == j ? HUGE_VAL : data.distance(i, j);
    for (Index j = 0; j < i; ++j) expected += std::exp(-2 * distances[j] / static_cast<double>(p));
    std::vector<std::int32_t> nearest = order;
    std::ranges::partial_sort(nearest, nearest.begin() + k, {}, [&](Index j) { return distances[j]; });
    right = right && std::is_permutation(nearest.begin(), nearest.begin() + k, found.begin() + i * k);
  }
  expect(right, "neighbours of " + std::to_string(n) + " x " + std::to_string(p));

  const Kernel kernel{.kind = Kernel::Kind::gaussian, .rate = 1 / static_cast<double>(p)};
  const auto sums = kernel_sums({{&gram}, {Watch{}}, {kernel}, {Pair{0, 0}}, tour}, team);
  expect(sums && std::abs(sums->products[0] / expected - 1) < level.tolerance, "kernel sums of " + std::to_string(n));
}

void test_exponential() {
  double worst = 0;
  for (int step = 0; step < 1000; ++step) {
    const double x = -std::pow(1.02, step - 712);
    worst = std::max(worst, std::abs(exponentials<12, 1>({splat(x)})[0].minus(0)[0] / std::exp(x) - 1));
    worst = std::max(worst, std::abs(exponentials<12, 1>({splat(x)})[0].minus(1)[0] / std::expm1(x) - 1));
  }
  expect(worst < 2e-15, "exp and expm1");
}

void test_solvers(Team team) {
  constexpr Index p = 37;
  const Data data(90, p);
  const View x = data.source().view;
  const Matrix gram = product(x, x, team);
  const View square = view_of(gram.row(0), p, p, gram.stride);

  const Spectrum spectrum(product(x, x, team), team);
  const Matrix vectors = spectrum.vectors({0, p}, team);
  const Matrix image = product(square, view_of(vectors.row(0), p, p, vectors.stride), team);
  double residual = 0;
  for (Index k = 0; k < p * p; ++k) {
    residual += std::abs(image.row(k / p)[k % p] - spectrum.values()[k % p] * vectors.row(k / p)[k % p]);
  }
  expect(residual < 1e-12 * spectrum.values()[0] && vectors.row(0)[0] != 0, "eigenpairs");

  const auto whitener = whiten(square, 1e-6);
  expect(whitener && whitener->weights.columns == p, "whitening keeps the rank");
  if (!whitener) return;
  const Matrix white = product(transposed(x), view_of(whitener->weights.row(0), p, p, whitener->weights.stride), team);
  for (const double tolerance : {1e-9, 0.}) {
    const auto values = singular_values(view_of(white.row(0), 90, p, white.stride), p, tolerance, team);
    expect(std::abs(values.front() - 1) < 1e-10 && std::abs(values.back() - 1) < 1e-10, "whitened singular values");
  }
}

void test_ranks(Team team) {
  std::vector<double> values(70'000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 7919 % 35'000);
  const std::vector<double> before = values;
  rank_dissimilarities(values, false, 0, team);
  expect(std::ranges::equal(values, before, [](double rank, double x) { return rank == 2 * x - 34'999; }), "ranks");
}

void test_failure_leaves_the_team() {
  Interruption interruption;
  bool caught = false;
  try {
    Team(4, interruption).for_each(100, [](Index task) {
      if (task == 57) throw std::bad_alloc();
    });
  } catch (const std::bad_alloc&) {
    caught = true;
  }
  expect(caught, "an exception in a task reaches the caller");
}

// No task ends until all have begun, which takes a thread for each.
void test_threads_run_together() {
  constexpr int threads = 4;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::atomic<int> begun = 0;
  std::atomic<unsigned> numbers = 0;
  Interruption interruption;
  Team(threads, interruption).for_each(threads, [&](Index /*task*/) {
    numbers |= 1U << thread_number();
    for (++begun; begun < threads && std::chrono::steady_clock::now() < deadline;) std::this_thread::yield();
  });
  expect(numbers == (1U << threads) - 1, "four threads run together");
}

void test_default_threads() {
  set_offered_threads(1000);
  expect(default_threads() == 1000, "the threads on offer are the default");
  set_cpu_quota(900);
  expect(default_threads() == 900, "a quota lowers the default");
  set_offered_threads(2);
  expect(default_threads() == 2, "a quota never raises the default");
}

void test_all() {
  Interruption interruption;
  for (const int threads : {1, 3}) {
    const Team team(threads, interruption);
    for (const Level level : levels) {
      for (const auto [n, p, q] : {std::array<Index, 3>{255, 15, 17}, {1025, 49, 1}, {3001, 2, 3}, {257, 193, 65}}) {
        test_moments(n, p, q, level, team);
      }
      test_sample_route(193, 17, Gram::Mode::packed, level, team);
      test_sample_route(200, 257, Gram::Mode::stored, level, team);
    }
    test_solvers(team);
    test_ranks(team);
  }
  test_exponential();
  test_failure_leaves_the_team();
  test_threads_run_together();
  test_default_threads();
}

}  // namespace
}  // namespace layersim

int main() try {
  layersim::test_all();
  std::printf("%s: %d passed, %d failed\n", layersim::isa::name, layersim::passed, layersim::failed);
  return layersim::failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::printf("FAILED: %s\n", error.what());
  return 1;
}
