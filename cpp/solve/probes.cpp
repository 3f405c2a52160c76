#include "solve/probes.hpp"

#include <cmath>

#include "reductions/elementwise.hpp"

namespace layersim {

Matrix probes_of(const Source& targets, Team team) {
  const Index q = targets.columns();
  const Matrix weights = Matrix::of(probe_count, q, [q](Index k, Index j) { return uniform(1 + k * q + j); });
  return product(targets, {view_of(weights)}, Lanes::samples, team);
}

void drop_worse(std::vector<Index>& alphas, const Matrix& errors) {
  // The most skewed that a difference can be is as a constant less one squared normal. Even then, an α that is no worse
  // seems so by this many standard errors under once in ten million times.
  constexpr double standard_errors = 10;
  constexpr double rounding = 1e-11;  // of an error
  constexpr auto count = static_cast<double>(probe_count);
  const Index leader = std::ranges::min(alphas, {}, [&](Index a) { return total(errors[a]); });
  std::erase_if(alphas, [&](Index a) {
    Values gaps(probe_count);
    std::ranges::transform(errors[a], errors[leader], gaps.begin(), std::minus());
    const double mean = total(gaps) / count;
    for (double& gap : gaps) gap -= mean;
    const double standard_error = std::sqrt(inner(gaps, gaps) / count / (count - 1));
    return mean > standard_errors * standard_error + rounding * total(errors[leader]) / count;
  });
}

}  // namespace layersim
