// How one layer's variance is spread over its principal components.
#pragma once

#include "passes/passes.hpp"

namespace layersim {

// tr(A)² / ‖A‖² for the layer's covariance A, as exact relative to its size as a score is.
double linear_dimension(const Layer& layer, Call call);

// The singular values of the centred layer, in a unit of their own, exact enough for the entropy of their shares. Some
// that are zero may be left out.
Values centred_singular_values(const Layer& layer, Call call);

}  // namespace layersim
