// What the bindings share: arrays in and out, and running work without the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <functional>
#include <optional>

#include "reductions/inbox.hpp"
#include "reductions/moments.hpp"

namespace layersim {

namespace py = pybind11;

template <class T>
using Contiguous = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class T>
std::span<const T> span_of(const Contiguous<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

// A source, with what must outlive it.
struct BoundSource {
  Source source;
  py::array array;
  std::shared_ptr<const std::vector<Index>> row_offsets, column_offsets;

  [[nodiscard]] BoundSource with(Source other) const { return {std::move(other), array, row_offsets, column_offsets}; }
};

// Axes after the first are flattened. `rows` chooses rows, and `bfloat16` says what 16-bit integers really hold.
BoundSource bind_array(const py::array& array, const std::optional<Contiguous<Index>>& rows, bool bfloat16);

// The view of a plain array that needs no explaining, and whose features lie one stride apart.
std::optional<View> plain_view(py::handle object);

// The sources that a tuple holds or that read its plain arrays, for as long as it lives. There are none at all if it
// holds anything else, or if they differ in rows.
class Layers {
 public:
  explicit Layers(const py::tuple& objects);

  explicit operator bool() const { return !sources_.empty(); }
  [[nodiscard]] std::span<const Source> all() const { return sources_; }

 private:
  std::vector<Source> sources_;
  std::vector<std::shared_ptr<const std::vector<Index>>> column_offsets_;
};

struct BoundInbox : Inbox {
  bool open = false;  // to batches that come without the stream's lock
};

// Checks that the array is a matrix of doubles with contiguous rows.
View dense_view(const py::array& array);

py::array to_numpy(Matrix matrix);
py::array to_numpy(std::vector<double> values);
py::array copied(const Matrix& matrix);
// The first `count` values, or zeros if there are none.
py::array column_values(const std::vector<double>& values, Index count);
py::array column_exponents(const Frame& frame, Index count);
// The fields of a `layersim._routes.moments.Margin`.
py::tuple margin_of(const LayerMoments& layer);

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

template <class Enum, std::size_t N>
Enum named(std::string_view name, const std::string_view (&names)[N]) {
  const auto* found = std::ranges::find(names, name);
  require(found != std::end(names), "unknown name");
  return static_cast<Enum>(found - std::begin(names));
}

inline Arithmetic arithmetic_named(std::string_view name) {
  return named<Arithmetic>(name, {"int16", "float32", "float64"});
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
void bind_direct_route(py::module_& module);
void bind_solvers(py::module_& module);

}  // namespace layersim
