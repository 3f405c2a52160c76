// Checks the core against plain loops, without Python, so that it can be cross-compiled and run under an emulator.
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

#include "engine/cores.hpp"
#include "engine/framing.hpp"
#include "kernels/exp.hpp"
#include "plan/ladder.hpp"
#include "reductions/block_sums.hpp"
#include "reductions/kernel_sums.hpp"
#include "reductions/neighbors.hpp"
#include "reductions/ranks.hpp"
#include "reductions/screening.hpp"
#include "solve/singular.hpp"
#include "solve/symmetric.hpp"
#include "solve/whiten.hpp"
#include "summaries/comparison.hpp"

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
  const BlockSums found = block_sums({data[0].source(), data[1].source()}, pairs, recipe, Wanted::blocks, team);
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
  const Tiling tiling{tile_side};

  constexpr Index k = 3;
  std::vector<std::int32_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::int32_t> found(n * k);
  bool right = nearest_neighbors(gram, tiling, order.data(), k, {found.data()}, team).has_value();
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
  const auto sums = kernel_sums({{&gram}, {DistanceFilter{}}, {kernel}, {Pair{0, 0}}, tiling}, team);
  expect(sums && std::abs(sums->products[0] / expected - 1) < level.tolerance, "kernel sums of " + std::to_string(n));
}

// Rows of one sign fill the sums to their limit.
void test_screen(Index p, Arithmetic arithmetic, bool one_sign, Team team) {
  Data data(70, p);
  for (Index k = 0; k < data.n * p && one_sign; ++k) data.values[k] += k / p % 2 == 0 ? 40 : -40;
  Gram gram(centred(data.source(), team), Gram::Mode::packed, screening_recipe(arithmetic));
  const Range all{0, data.n};
  gram.hold(all, all, team);
  const Buffer<double> scratch(Gram::scratch_size);
  const Gram::Tile tile = gram.tile(all, all, scratch.data(), team);
  const Side side(gram, all);
  bool bounded = true;
  double widest = 0;
  for (Index i = 0; i < data.n; ++i) {
    for_each_estimate(side, i, side, all, tile.row(i), [&](Index first, auto estimate, auto error) {
      for (Index j = std::max(first, i); j < std::min(first + width<double>, data.n); ++j) {
        bounded = bounded && std::abs(estimate[j - first] - data.distance(i, j)) <= error[j - first];
        widest = std::max(widest, error[j - first] / (side.squares[i] + side.squares[j]));
      }
    });
  }
  expect(bounded && widest < (arithmetic == Arithmetic::int8 ? 0.06 : 4e-4), "screen of " + std::to_string(p));
}

void test_median_in_int16(Team team) {
  constexpr Index n = 200;
  const Data data(n, 300);
  Values distances;
  for (Index k = 0; k < n * n; ++k) {
    if (k / n < k % n) distances.push_back(data.distance(k / n, k % n));
  }
  std::ranges::sort(distances);
  const Index middle = std::ssize(distances) / 2;
  const DistanceFilter filter{HUGE_VAL, distances[middle - 500], distances[middle + 500], 1, n * n, 0, middle};
  Gram gram(centred(data.source(), team), Gram::Mode::packed, recipe_for(Arithmetic::int16));
  DistanceCounts counts = kernel_sums({{&gram}, {filter}, {}, {}, {tile_side}}, team).value().counts[0];
  const auto found = ranked_values(counts.values, middle - counts.below - counts.at_low);
  expect(std::abs(found[0] - distances[middle]) + std::abs(found[1] - distances[middle + 1]) < 1e-10,
         "the median of distances in int16 is exact");
}

// The bound is nearly reached where the rows lie along one line, and the other kernel follows their signs.
void test_noise_in_int16(Team team) {
  constexpr Index n = 32, p = 256, seeds = 100;
  Data data(n, p);
  Data signs(n, 1);
  for (Index i = 0; i < n; ++i) signs.values[i] = i % 2 == 0 ? 1 : -1;
  for (Index k = 0; k < n * p; ++k) data.values[k] += signs.values[k / p] * static_cast<float>(9 * uniform(1 + k % p));
  const auto inner_product = [&](Recipe recipe) {
    Gram distances(centred(data.source(), team), Gram::Mode::packed, recipe);
    Gram linear(signs.source(), Gram::Mode::packed, {});
    const std::vector<Kernel> kernels{{Kernel::Kind::squared_distance}, {Kernel::Kind::linear, 1}};
    return kernel_sums({{&distances, &linear}, {{HUGE_VAL}, {}}, kernels, {Pair{0, 1}}, {tile_side}}, team).value();
  };
  const double exact = inner_product({}).products[0];
  double variance = 0;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    const KernelSums sums = inner_product(recipe_for(Arithmetic::int16, false, seed));
    variance += square(2 * (sums.products[0] - exact) / sums.noise[0]) / as_real(n, n - 1, seeds);
  }
  expect(variance > 0.3 && variance < 1,
         "the noise of distances in int16 is " + std::to_string(variance) + " of its bound");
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
  const Matrix vectors = spectrum.separate_vectors({0, p}, team);
  const Matrix image = product(square, view_of(vectors.row(0), p, p, vectors.stride), team);
  double residual = 0;
  for (Index k = 0; k < p * p; ++k) {
    residual += std::abs(image.row(k / p)[k % p] - spectrum.values()[k % p] * vectors.row(k / p)[k % p]);
  }
  expect(residual < 1e-12 * spectrum.values()[0] && vectors.row(0)[0] != 0, "eigenpairs");

  const auto whitener = whiten(square, 1e-6, team);
  expect(whitener && whitener->weights.columns == p, "whitening keeps the rank");
  if (!whitener) return;
  const Matrix white = product(transposed(x), view_of(whitener->weights.row(0), p, p, whitener->weights.stride), team);
  for (const double tolerance : {1e-9, 0.}) {
    const auto values = singular_values(view_of(white.row(0), 90, p, white.stride), p, tolerance, team);
    expect(std::abs(values.front() - 1) < 1e-10 && std::abs(values.back() - 1) < 1e-10, "whitened singular values");
  }
}

// How far the columns are from orthonormal.
double skew(const Matrix& columns, Team team) {
  const Matrix products = product(columns, columns, team);
  double worst = 0;
  for (Index k = 0; k < products.rows * products.rows; ++k) {
    const Index i = k / products.rows;
    const Index j = k % products.rows;
    worst = std::max(worst, std::abs(products(i, j) - (i == j ? 1 : 0)));
  }
  return worst;
}

Matrix random_basis(Index rows, Index columns, Team team) {
  return svd(view_of(Matrix::of(rows, columns, [&](Index i, Index j) { return uniform(1 + i * rows + j); })), team)
      .left;
}

void test_svd(Index rows, Index columns, const char* name, double (*value)(Index), Team team) {
  const Index size = std::min(rows, columns);
  const auto composed = [&](const Matrix& left, auto values, const Matrix& right) {
    const Matrix scaled = Matrix::of(size, rows, [&](Index k, Index i) { return left(i, k) * values(k); });
    return product(view_of(scaled), transposed(view_of(right)), team);
  };
  const Matrix matrix = composed(random_basis(rows, size, team), value, random_basis(columns, size, team));
  const Svd parts = svd(view_of(matrix), team);
  const Matrix again = composed(parts.left, [&](Index k) { return parts.values[k]; }, parts.right);
  double error = 0;
  for (Index k = 0; k < size; ++k) error = std::max(error, std::abs(parts.values[k] - value(k)));
  for (Index k = 0; k < rows * columns; ++k)
    error = std::max(error, std::abs(again(k / columns, k % columns) - matrix(k / columns, k % columns)));
  const std::string what =
      std::string("SVD of ") + name + " values, " + std::to_string(rows) + " x " + std::to_string(columns);
  expect(error < 1e-12, what + ": values and product");
  expect(skew(parts.left, team) < 2e-12 && skew(parts.right, team) < 2e-12, what + ": orthonormal vectors");
}

void test_svds(Team team) {
  for (const auto [rows, columns] : {Pair{1, 1}, {2, 5}, {70, 70}, {150, 33}, {33, 150}, {160, 140}}) {
    test_svd(rows, columns, "equal", [](Index) { return 1.; }, team);
    test_svd(
        rows, columns, "paired", [](Index k) { return std::pow(0.99, k - k % 2) * (1 - 1e-9 * as_real(k)); }, team);
    test_svd(rows, columns, "graded", [](Index k) { return std::pow(0.3, k); }, team);
    test_svd(
        rows, columns, "clustered", [](Index k) { return std::pow(1e-4, k / 10) * (1 - 1e-14 * as_real(k)); }, team);
    test_svd(rows, columns, "few", [](Index k) { return k < 3 ? 1 / as_real(k + 1) : 0; }, team);
    test_svd(rows, columns, "zero", [](Index) { return 0.; }, team);
  }
}

// Notes the arithmetic and the number of layers of each pass over pairs of samples.
struct RecordedPasses final : Passes {
  std::vector<std::pair<Arithmetic, Index>> made;
  Index over_rows = 0;

  std::unique_ptr<Grams> grams(Layers layers, Arithmetic arithmetic, GramOptions options, Call call) override {
    made.emplace_back(arithmetic, std::ssize(layers));
    return Passes::grams(layers, arithmetic, options, call);
  }
  Totals totals(const RowPass& pass, Layers layers, Call call) override {
    ++over_rows;
    return Passes::totals(pass, layers, call);
  }
};

// Layers of noise, in which all but the last `unrelated` also have a few shared factors.
std::vector<Data> layers_with_factors(Index count, Index unrelated, Index n, Index p) {
  constexpr Index factors = 4;
  std::vector<Data> layers(count, Data(n, p));
  for (Index l = 0; l < count; ++l) {
    for (Index k = 0; k < n * p; ++k) {
      double value = uniform(scramble(l + 1) + k);
      for (Index f = 0; f < factors && l < count - unrelated; ++f)
        value += 1.7 * uniform(k / p * factors + f + 1) * uniform(scramble(l + 99) + k % p * factors + f);
      layers[l].values[k] = static_cast<float>(value);
    }
  }
  return layers;
}

void test_plans(Team team) {
  const auto ask = [&](const std::vector<Data>& data, std::vector<Pair> pairs, const std::vector<Query>& queries,
                       RecordedPasses& passes) {
    Budget unlimited;
    Comparison comparison(
        each_below(std::ssize(data), [&](Index i) { return Layer::reading(data[i].source().view, i); }),
        std::move(pairs), false);
    if (queries.size() > 1) comparison.shared = Needs::blocks;
    Summary last;
    for (const Query& query : queries)
      last = std::move(summarise(query, comparison, {team, unlimited, passes, false})[0]);
    return last;
  };
  const Query debiased{AlignmentQuery{.debiased = true}};
  using Made = decltype(RecordedPasses::made);

  RecordedPasses noise;
  ask(layers_with_factors(2, 2, 500, 4000), {{0, 1}}, {debiased}, noise);
  expect(noise.made == Made{{Arithmetic::float32, 2}}, "debiased noise wastes no pass in int16");

  if (int16_pays()) {
    RecordedPasses grid;
    ask(layers_with_factors(7, 1, 500, 4000), {{0, 1}, {2, 3}, {4, 5}, {5, 6}}, {debiased}, grid);
    expect(grid.made == Made{{Arithmetic::int16, 7}, {Arithmetic::float32, 2}},
           "only the pairs that int16 was too coarse for are done again");
  }

  for (const auto kind : {AlignmentQuery::Kind::rbf, AlignmentQuery::Kind::distance}) {
    for (const Index unrelated : {0, 1}) {
      RecordedPasses passes;
      const AlignmentQuery query{.kind = kind, .debiased = kind == AlignmentQuery::Kind::rbf, .bandwidths = {{0.5}}};
      ask(layers_with_factors(2, unrelated, 600, 400), {{0, 1}}, {{query}}, passes);
      const Arithmetic last = int16_pays() && unrelated == 0 ? Arithmetic::int16 : Arithmetic::float32;
      expect(passes.made.back().first == last && passes.made.size() <= 2, "a few rows choose the rung for distances");
    }
  }

  const Reduction span{Reduction::Kind::span};
  RecordedPasses shared;
  ask(layers_with_factors(2, 0, 900, 30), {{0, 1}},
      {{SubspaceQuery{{span, span}}}, {SubspaceQuery{}}, {AlignmentQuery{}}}, shared);
  expect(shared.over_rows == 1 && shared.made.empty(), "three measures share one pass");

  for (const bool repeated : {false, true}) {
    std::vector<Data> data = layers_with_factors(2, 0, 8200, 128);
    for (Index k = 0; k < 8200 * 128 && repeated; ++k) data[0].values[k] = data[0].values[k / 64 * 64];
    RecordedPasses passes;
    ask(data, {{0, 1}}, {{SubspaceQuery{}}}, passes);
    expect(passes.over_rows == (repeated && int16_pays() ? 2 : 1), "only noise on zero singular values is done again");
  }

  for (const bool outlier : {false, true}) {
    std::vector<Data> data = layers_with_factors(2, 0, 900, 20);
    for (Index k = 0; k < 40 && outlier; ++k) data[k / 20].values[60 + k % 20] *= 1e7F;
    RecordedPasses passes;
    const Summary summary = ask(data, {{0, 1}}, {{AlignmentQuery{.debiased = true, .normalised = false}}}, passes);
    expect(std::isnan(std::get<Alignment>(summary.cells[0]).first) != outlier,
           "an HSIC skips the own norms unless a row cancels");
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

// A task's scratch space goes by its threads' numbers, which must count from 0 on whatever thread it runs.
void test_tasks_side_by_side() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::atomic<int> begun = 0;
  std::atomic<bool> numbered = true;
  Interruption interruption;
  Team(6, interruption).side_by_side(3, 1e9, [&](Index /*task*/, Team share) {
    for (++begun; begun < 3 && std::chrono::steady_clock::now() < deadline;) std::this_thread::yield();
    if (thread_number() != 0) numbered = false;
    share.for_each(50, [&](Index /*part*/) {
      if (thread_number() >= share.size()) numbered = false;
    });
  });
  expect(numbered, "tasks side by side number their own threads");
}

void test_default_threads() {
  set_offered_threads(1000);
  expect(default_threads() == 1000, "the threads on offer are the default");
  set_cpu_quota(900);
  expect(default_threads() == 900, "a quota lowers the default");
  set_offered_threads(2);
  expect(default_threads() == 2, "a quota never raises the default");
}

// With `only_kernels`, it leaves out the large cases, for an emulator that is slow at products.
void test_all(bool only_kernels) {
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
    for (const Arithmetic arithmetic : {Arithmetic::int8, Arithmetic::int16}) {
      for (const Index p : {33, 256, 2307}) {
        for (const bool one_sign : {false, true}) test_screen(p, arithmetic, one_sign, team);
      }
    }
    test_median_in_int16(team);
    if (only_kernels) return;
    test_noise_in_int16(team);
    test_solvers(team);
    test_svds(team);
    test_plans(team);
    test_ranks(team);
  }
  test_exponential();
  test_failure_leaves_the_team();
  test_threads_run_together();
  test_tasks_side_by_side();
  test_default_threads();
}

}  // namespace
}  // namespace layersim

int main(int count, char** arguments) try {
  layersim::test_all(count > 1 && std::string(arguments[1]) == "--kernels");
  std::printf("%s: %d passed, %d failed\n", layersim::isa::name, layersim::passed, layersim::failed);
  return layersim::failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::printf("FAILED: %s\n", error.what());
  return 1;
}
