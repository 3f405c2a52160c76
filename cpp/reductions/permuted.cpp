#include "reductions/permuted.hpp"

#include <stdexcept>

#include "engine/range.hpp"
#include "kernels/simd.hpp"

namespace layersim {

std::vector<double> permuted_products(const double* k, const double* l, const std::int32_t* orders, Index count,
                                      Index n, Team team) {
  constexpr Index batch = 8, rows_a_check = 64;
  std::vector<double> totals(count);
  const Range all{0, count};
  team.sized_for(static_cast<double>(count * n * n)).for_each(all.pieces(batch), [&](Index task) {
    const Range shuffles = all.piece(task, batch);
    std::vector<std::int32_t> inverses(shuffles.size() * n, -1);
    for (Index s = 0; s < shuffles.size(); ++s) {
      for (std::int32_t i = 0; i < n; ++i) {
        const std::int32_t image = orders[(shuffles.begin + s) * n + i];
        if (image < 0 || image >= n || std::exchange(inverses[s * n + image], i) >= 0) {
          throw std::invalid_argument("an order is not a permutation");
        }
      }
    }
    // The row of l is read at random places, so it stays in cache for a whole batch while rows of k stream past.
    for (Index a = 0; a < n; ++a) {
      if (a % rows_a_check == 0) team.check();
      const double* scattered = l + a * n;
      for (Index s = 0; s < shuffles.size(); ++s) {
        const std::int32_t* order = orders + (shuffles.begin + s) * n;
        const Index i = inverses[s * n + a];
        const double* row = k + i * n;
        Vec<double, 2> sums[4] = {};
        Index j = 0;
        for (; j + 8 <= i; j += 8) {
          for (Index u = 0; u < 4; ++u) {
            sums[u] += load<double, 2>(row + j + 2 * u) *
                       Vec<double, 2>{scattered[order[j + 2 * u]], scattered[order[j + 2 * u + 1]]};
          }
        }
        double below = sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
        for (; j < i; ++j) below += row[j] * scattered[order[j]];
        totals[shuffles.begin + s] += 2 * below + row[i] * scattered[a];
      }
    }
  });
  return totals;
}

}  // namespace layersim
