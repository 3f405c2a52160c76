// The links from each sample to its neighbours: their places, weights and ranks in two layers.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// A kernel that is zero but on k entries of each row.
class LinkKernel {
 public:
  struct Link {
    std::int32_t to;
    bool is_mutual = false;
    double weight, weight_back = 0;
  };

  // There are k indices and weights for each sample, in any order.
  LinkKernel(Index k, std::span<const std::int32_t> indices, std::span<const double> weights, Team team);

  [[nodiscard]] Index size() const { return std::ssize(links_) / k_; }
  [[nodiscard]] std::span<const Link> of(Index i) const { return std::span(links_).subspan(i * k_, k_); }

 private:
  Index k_;
  std::vector<Link> links_;  // each sample's, in increasing order of index
};

// tr(PHQH), where P and Q are the two kernels on the links that they share. Debiased, it is n(n − 3) times the unbiased
// HSIC, and no sample may link to itself.
double shared_product(const LinkKernel& first, const LinkKernel& second, bool debiased);

}  // namespace layersim
