#include "solve/graph_spectrum.hpp"

#include <numeric>
#include <span>
#include <stdexcept>

#include "engine/memory.hpp"
#include "kernels/simd.hpp"

namespace layersim {
namespace {

class Graph {
 public:
  Graph(const std::int32_t* neighbors, Index n, Index k) : starts_(n + 1), weights_(n), by_degree_(n) {
    const auto for_each_edge = [&](auto visit) {
      for (std::int32_t i = 0; i < n; ++i) {
        for (const std::int32_t j : std::span(neighbors + i * k, k)) {
          if (j < 0 || j >= n || j == i) throw std::invalid_argument("a neighbour is not another sample");
          const std::span theirs(neighbors + j * k, k);
          visit(i, j);
          if (std::ranges::find(theirs, i) == theirs.end()) visit(j, i);
        }
      }
    };
    for_each_edge([&](Index i, Index /*j*/) { ++starts_[i + 1]; });
    for (Index i = 0; i < n; ++i) weights_[i] = 1 / std::sqrt(static_cast<double>(starts_[i + 1]));
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    ends_.resize(starts_[n]);
    std::vector<Index> next = starts_;
    for_each_edge([&](Index i, std::int32_t j) { ends_[next[i]++] = j; });
    std::iota(by_degree_.begin(), by_degree_.end(), 0);
    std::ranges::sort(by_degree_, {}, [&](Index i) { return std::pair(edges(i).size(), i); });
  }

  [[nodiscard]] Index size() const { return std::ssize(weights_); }
  [[nodiscard]] double weight(Index i) const { return weights_[i]; }
  // In this order, the end of each loop over edges can be predicted.
  [[nodiscard]] Index by_degree(Index place) const { return by_degree_[place]; }
  [[nodiscard]] std::span<const std::int32_t> edges(Index i) const {
    return {ends_.data() + starts_[i], ends_.data() + starts_[i + 1]};
  }

 private:
  std::vector<Index> starts_;
  std::vector<std::int32_t> ends_;
  std::vector<double> weights_;
  std::vector<std::int32_t> by_degree_;
};

// These rows' share of tr A², tr A³ and tr A⁴, from the same rows of A².
std::array<double, 3> power_traces(const Graph& graph, Range rows, Team team) {
  std::array<double, 3> traces{};
  std::vector<double> row(graph.size());
  for (Index i = rows.begin; i < rows.end; ++i) {
    if (i % 64 == 0) team.check();
    for (const Index j : graph.edges(i)) {
      const double first = graph.weight(i) * graph.weight(j) * graph.weight(j);
      for (const Index l : graph.edges(j)) row[l] += first * graph.weight(l);
    }
    traces[0] += row[i];
    for (const Index j : graph.edges(i)) traces[1] += row[j] * graph.weight(i) * graph.weight(j);
    for (const Index j : graph.edges(i)) {
      for (const Index l : graph.edges(j)) {
        traces[2] += row[l] * row[l];
        row[l] = 0;
      }
    }
  }
  return traces;
}

// Σ zᵀ Tₘ(A) z over one vector's worth of probes z. As T₂ₘ = 2Tₘ² − T₀ and T₂ₘ₊₁ = 2TₘTₘ₊₁ − T₁, each product by A
// gives two degrees. The probes are held times D^−½, so that the product only adds.
template <class Probe>
std::vector<double> probe_traces(const Graph& graph, Index products, Probe probe, Team team) {
  const Index n = graph.size();
  const Buffer<Vec<float>> storage(2 * n);
  Vec<float>* previous = storage.data();
  Vec<float>* current = previous + n;
  std::vector<double> traces(2 * products + 1);
  for (Index i = 0; i < n; ++i) {
    const Vec<float> z = probe(i);
    previous[i] = Vec<float>{};
    current[i] = z * static_cast<float>(graph.weight(i));
    traces[0] += sum(z * z);
  }

  for (Index m = 0; m < products; ++m, std::swap(previous, current)) {
    team.check();
    double mixed = 0;
    double squared = 0;
    for_each_piece({0, n}, 32, [&](Range rows) {
      Vec<float> mixed_part{};
      Vec<float> squared_part{};
      for (Index place = rows.begin; place < rows.end; ++place) {
        const Index i = graph.by_degree(place);
        Vec<float> total{};
        for (const Index j : graph.edges(i)) total += current[j];
        const auto degree = static_cast<float>(graph.edges(i).size());
        const Vec<float> next = total * ((m == 0 ? 1.F : 2.F) / degree) - previous[i];
        previous[i] = next;
        mixed_part += next * degree * current[i];
        squared_part += next * degree * next;
      }
      mixed += sum(mixed_part);
      squared += sum(squared_part);
    });
    traces[2 * m + 1] = m == 0 ? mixed : 2 * mixed - traces[1];
    traces[2 * m + 2] = 2 * squared - traces[0];
  }
  return traces;
}

}  // namespace

std::vector<double> chebyshev_traces(const std::int32_t* neighbors, Index n, Index k, Index degree, std::uint64_t seed,
                                     Team team) {
  // The noise of an estimate falls as the root of samples × probes. This many keep IMD's below 0.03.
  constexpr Index probe_entries = 4'000'000;
  constexpr Index lanes = width<float>;
  const Graph graph(neighbors, n, k);
  const Index probes = std::min(n, round_up(divide_up(probe_entries, n), 16));
  const Index products = std::max<Index>(2, divide_up(degree, 2));
  team = team.sized_for(static_cast<double>(n * k * probes));

  std::vector<std::vector<double>> parts(divide_up(probes, lanes));
  team.for_each(std::ssize(parts), [&](Index task) {
    const auto probe = [&](Index i) {
      if (probes == n) return generate<float>([&](int lane) { return task * lanes + lane == i; });
      const std::uint64_t bits =
          scramble(scramble(seed + task * lanes / 64 + 1) + i) >> std::uint64_t(task * lanes % 64);
      const auto chosen = (splat(static_cast<std::uint32_t>(bits)) >> iota<std::uint32_t>()) & 1U;
      return convert<float>(Vec<std::int32_t>(chosen)) * 2.F - 1.F;
    };
    parts[task] = probe_traces(graph, products, probe, team);
  });
  std::vector<double> traces(2 * products + 1);
  for (const auto& part : parts) {
    for (std::size_t m = 0; m < traces.size(); ++m)
      traces[m] += part[m] / static_cast<double>(probes == n ? n : n * probes);
  }

  const Range all{0, n};
  const Index slab = divide_up(n, Index{4} * team.size());
  std::vector<std::array<double, 3>> slabs(all.pieces(slab));
  team.for_each(std::ssize(slabs), [&](Index task) { slabs[task] = power_traces(graph, all.piece(task, slab), team); });
  std::array<double, 3> powers{};
  for (const auto& part : slabs) {
    for (std::size_t m = 0; m < powers.size(); ++m) powers[m] += part[m] / static_cast<double>(n);
  }
  std::ranges::copy(std::array{1., 0., 2 * powers[0] - 1, 4 * powers[1], 8 * powers[2] - 8 * powers[0] + 1},
                    traces.begin());
  return traces;
}

}  // namespace layersim
