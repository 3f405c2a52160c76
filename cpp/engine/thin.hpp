// The product of layers with up to eight features, which would leave most lanes of a packed strip empty.
#pragma once

#include "engine/accumulate.hpp"

namespace layersim {

bool are_thin(std::span<const Operand> operands);

// As `accumulate`, over part of the depth, on one thread and in float64. The lanes of its vectors are samples.
std::vector<Tally> accumulate_thin(std::span<const Operand> operands, std::span<Block> blocks, Range depth, Team team);

}  // namespace layersim
