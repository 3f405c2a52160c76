// The direct route's covariance and Gram matrices. Each fills a contiguous `out`, or throws Declined or BadValue.
#pragma once

#include "direct/study.hpp"

namespace layersim::direct {

// Of the first layer with the last.
bool covariance_is_small(std::span<const Source> layers);
void covariance(std::span<const Source> layers, double divisor, double* out, Team team);

// With the RBF kernel at this bandwidth, or with the linear one at 0.
bool gram_is_small(const Source& layer);
void gram(const Source& layer, double bandwidth, bool centre, double* out, Team team);

}  // namespace layersim::direct
