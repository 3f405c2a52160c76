// Whether a score would mislead.
#pragma once

#include "direct/study.hpp"

namespace layersim::direct {

// It does if its chance level is above this, if outliers decide it, or if its effective rows are under this share of
// all.
inline constexpr double high_chance = 0.25, few_rows = 0.02;

// The most rows that a chance level is estimated from.
inline constexpr Index chance_rows = 128;

// Adds the outliers that decide the answer, if any do.
void note_outliers(const Question& question, const Study& study, Answer& answer, Team team);

bool misleads(const Answer& answer, Index n);

// Linear CKA's chance level on n samples for each pair, or nothing if none can be high. The layers need hold only some
// of the samples, and may be of any width.
std::vector<double> sampled_chance(std::span<const Source> layers, std::span<const Pair> pairs, Index n, Team team);

}  // namespace layersim::direct
