// The direct route's scores of a stream. Each may throw Declined.
#pragma once

#include "direct/study.hpp"

namespace layersim::direct {

struct StreamLayer {
  int exponent;    // of its unit
  double quartic;  // Σ‖x̄‖⁴
};

// From the totals, whose blocks are those of the pairs and the layers' own, in order. No basis may have a condition
// number above the given one.
bool stream_is_small(const Question& question, const Study& study, std::span<const Index> widths);
Answer stream_scores(const Question& question, const Study& study, std::vector<View> blocks,
                     std::span<const StreamLayer> layers, double most_condition, Team team);

// From the study's layers, which hold all the rows so far. It makes the pass that draining them would, so that a saved
// stream gives the same bits. A `rough` stream serves only biased CKA.
bool inbox_is_small(const Question& question, const Study& study);
Answer inbox_scores(const Question& question, const Study& study, Arithmetic arithmetic, bool rough,
                    double most_condition, Team team);

}  // namespace layersim::direct
