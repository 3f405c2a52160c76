// What the bindings share: arrays in and out, and running work without the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <functional>
#include <optional>

#include "engine/panel.hpp"
#include "engine/team.hpp"

namespace layersim {

namespace py = pybind11;

template <class T>
using Contiguous = py::array_t<T, py::array::c_style | py::array::forcecast>;

// A source, with what must outlive it.
struct BoundSource {
  Source source;
  py::array array;
  std::shared_ptr<const std::vector<Index>> row_offsets, column_offsets;

  [[nodiscard]] BoundSource with(Source other) const { return {std::move(other), array, row_offsets, column_offsets}; }
};

// Axes after the first are flattened. `rows` chooses rows, and `bfloat16` says what 16-bit integers really hold.
BoundSource bind_array(const py::array& array, const std::optional<Contiguous<Index>>& rows, bool bfloat16);

// The source that the object is, or that reads it if it is a plain array that needs no explaining.
std::optional<BoundSource> source_in(py::handle object);

// Checks that the array is a matrix of doubles with contiguous rows.
View dense_view(const py::array& array);

py::array to_numpy(Matrix matrix);
py::array to_numpy(std::vector<double> values);
// The first `count` values, or zeros if there are none.
py::array column_values(const std::vector<double>& values, Index count);
py::array column_exponents(const Frame& frame, Index count);

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline Arithmetic arithmetic_named(std::string_view name) {
  if (name == "int16") return Arithmetic::int16;
  if (name == "float32") return Arithmetic::float32;
  require(name == "float64", "unknown arithmetic");
  return Arithmetic::float64;
}

// A float32 product is folded only for `distances`, whose errors are relative to the samples' lengths anyway. The bound
// on its other sums leaves no room for that.
inline Recipe recipe_for(Arithmetic arithmetic, bool mixed = false, std::uint64_t seed = 0, bool distances = false) {
  return {arithmetic, mixed, seed,
          isa::folding_pays(arithmetic == Arithmetic::int16) && (arithmetic != Arithmetic::float32 || distances)};
}

// Runs the work without the GIL, and lets Python's signal handlers interrupt it. No threads means the default number.
void run_released(int threads, const std::function<void(Team)>& work);

template <class Work>
auto run(int threads, Work work) {
  if constexpr (std::is_void_v<std::invoke_result_t<Work, Team>>) {
    run_released(threads, std::ref(work));
  } else {
    std::optional<std::invoke_result_t<Work, Team>> result;
    run_released(threads, [&](Team team) { result.emplace(work(team)); });
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): set unless the work threw
  }
}

void bind_sources(py::module_& module);
void bind_inbox(py::module_& module);
void bind_feature_route(py::module_& module);
void bind_sample_route(py::module_& module);
void bind_solvers(py::module_& module);

}  // namespace layersim
