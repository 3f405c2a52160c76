// Whole matrices, for those who ask for them and for resampling.
#pragma once

#include "summaries/median.hpp"
#include "summaries/queries.hpp"

namespace layersim {

// A contiguous n × n kernel. The true one is 2^log_scale times these values, up to a constant that centring removes.
struct KernelMatrix {
  Matrix values;
  double log_scale = 0;
};

// A layer's RBF kernel, at its bandwidth or near it.
class GaussianMatrix {
 public:
  GaussianMatrix(const Layer& layer, const Bandwidths& bandwidths, bool debiased, Call call);

  // K − offset, for σ² times `stretch`. Unlike K, K − 1 keeps its digits at large widths.
  [[nodiscard]] KernelMatrix at(double stretch, double offset, Call call) const;
  [[nodiscard]] Matrix squared_distances(Call call) const;
  [[nodiscard]] double median() const { return median_; }

 private:
  std::unique_ptr<Grams> grams_;
  double median_ = 0, rate_ = 0, floor_ = 0;
};

// Any kernel but the RBF. A `gradient` is needed only for its own kind, and `side` only for dissimilarities.
KernelMatrix kernel_matrix(const AlignmentQuery& query, const Layer& layer, const Layer* gradient, Index side,
                           Call call);

// The rest are contiguous, and in the data's own units.

// With the linear kernel if there is no bandwidth.
Matrix gram_matrix(const Layer& layer, const Bandwidths& bandwidths, bool centred, Call call);

// Rows of as many columns as there are samples, which stand for a wide layer's in any debiased linear score. It is
// empty if float32 would not keep the promise, or a value is not finite.
Matrix narrowed_rows(const Layer& layer, Call call);

// Of the first layer with the last.
Matrix covariance(Layers layers, double divisor, Call call);

// The moments of all the layers' features together, in the units of each column.
struct JointMoments {
  Matrix products;
  std::vector<int> exponents;
  Values means;  // in the data's own units
};
JointMoments joint_moments(Layers layers, Call call);

}  // namespace layersim
