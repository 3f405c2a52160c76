// What the bindings share: layers and arrays in and out, and running work without the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <functional>
#include <optional>

#include "passes/passes.hpp"

namespace layersim {

namespace py = pybind11;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Whether every index, at any depth of the ranges, is from 0 to count − 1.
template <class Indices>
bool within(const Indices& indices, Index count) {
  if constexpr (std::is_integral_v<Indices>) {
    return indices >= 0 && indices < count;
  } else {
    return std::ranges::all_of(indices, [count](const auto& each) { return within(each, count); });
  }
}

// The enumerator at the place of this name.
template <class Enum, std::size_t N>
Enum named(std::string_view name, const std::string_view (&names)[N]) {
  const auto* found = std::ranges::find(names, name);
  require(found != std::end(names), "unknown name");
  return static_cast<Enum>(found - std::begin(names));
}

inline constexpr std::string_view arithmetic_names[] = {"int8", "int16", "float32", "float64"};
inline constexpr std::string_view geometry_names[] = {"euclidean", "cosine", "correlation", "uncentred", "precomputed"};

// arrays.cpp

template <class T>
using Contiguous = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class T>
std::vector<T> vector_of(py::handle object) {
  const auto array = object.cast<Contiguous<T>>();
  return {array.data(), array.data() + array.size()};
}

template <class T>
py::array to_numpy(const std::vector<T>& values) {
  Contiguous<T> array(std::ssize(values));
  std::ranges::copy(values, array.mutable_data());
  return array;
}

py::array to_numpy(Matrix matrix);
// Of a matrix of float64 with contiguous rows, for as long as it lives. It has no padding.
Matrix borrowed(py::handle object);

// Of a `layersim._inputs.Layer` or a plain array, which it keeps alive. Axes after the first are
// flattened.
Layer layer_from(py::handle object, Index number);
std::vector<Layer> layers_from(const py::sequence& objects, Index first_number = 0);
// There are none at all unless every object is a plain array that needs no explaining, with the same rows. They last
// as long as the tuple.
std::vector<Layer> plain_layers(const py::tuple& objects);
// Of such an array, if its features lie one stride apart.
std::optional<View> plain_view(py::handle object);
// The coarse float that it is stored as, if any.
const CoarseFloat* own_rounding(const View& view);

// calls.cpp

// Takes the GIL for its lifetime.
class WithGil {
 public:
  WithGil() noexcept;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// Runs the work without the GIL, and lets Python's signal handlers interrupt it. No threads means the default number.
void run_released(int threads, const std::function<void(Team)>& work);
// The same under a `layersim._config.Settings`. `passes` is None if every layer is in memory.
void run_released(const py::tuple& settings, py::handle passes, const std::function<void(Call)>& work);

inline py::tuple to_python(Forecast forecast) {
  return py::make_tuple(forecast.terms, forecast.seconds, forecast.tolerance, forecast.seconds_with_it);
}

bool asks_for_double(const py::tuple& settings);

template <class Argument, class Work, class... Setup>
auto run_with(Work& work, const Setup&... setup) {
  if constexpr (std::is_void_v<std::invoke_result_t<Work, Argument>>) {
    run_released(setup..., std::ref(work));
  } else {
    std::optional<std::invoke_result_t<Work, Argument>> result;
    run_released(setup..., [&](Argument argument) { result.emplace(work(argument)); });
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): set unless the work threw
  }
}
template <class Work>
auto run(int threads, Work work) {
  return run_with<Team>(work, threads);
}
template <class Work>
auto run(const py::tuple& settings, py::handle passes, Work work) {
  return run_with<Call>(work, settings, passes);
}

// totals.cpp: each of these crosses as a tuple of plain values, which can be pickled.

py::tuple to_python(const ColumnStats& stats);
py::object to_python(const std::shared_ptr<const Transform>& transform);
py::tuple to_python(Totals totals);
std::shared_ptr<const Transform> transform_from(py::handle object);
// They borrow the tuple's matrices.
Totals totals_from(py::handle object);

// sketches.cpp: each crosses as the fields of a `layersim._passes.totals.Sketch`.

py::list to_python(std::span<const Sketch> sketches);
// They keep the objects' directions alive.
std::vector<Sketch> sketches_from(const py::sequence& objects);

// foreign_passes.cpp

// For layers that are not in memory, it calls a `DiskPasses` or `ClusterPasses` of `layersim._passes`.
std::unique_ptr<Passes> foreign_passes(py::handle passes);

void bind_calls(py::module_& module);
void bind_rows(py::module_& module);
void bind_inbox(py::module_& module);
void bind_parts(py::module_& module);
void bind_sketches(py::module_& module);
void bind_geometry(py::module_& module);
void bind_queries(py::module_& module);
void bind_summaries(py::module_& module);
void bind_matrices(py::module_& module);
void bind_links(py::module_& module);

}  // namespace layersim
