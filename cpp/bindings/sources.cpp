#include "bindings/bindings.hpp"
#include "engine/framing.hpp"
#include "reductions/elementwise.hpp"
#include "reductions/outliers.hpp"

namespace layersim {
namespace {

using namespace py::literals;

template <Source (*Framing)(Source, Team)>
BoundSource reframed(const BoundSource& self, int threads) {
  return self.with(run(threads, [&](Team team) { return Framing(self.source, team); }));
}

const Frame& frame_of(const BoundSource& self) {
  static const Frame identity;
  return self.source.frame ? *self.source.frame : identity;
}

bool copy_into(const BoundSource& self, Index first_row, py::array& out, int threads, Index first_column) {
  require(out.ndim() == 2, "the destination must be a matrix");
  const Range rows{first_row, first_row + out.shape(0)};
  const Range columns{first_column, first_column + out.shape(1)};
  require(
      rows.begin >= 0 && rows.end <= self.source.rows() && columns.begin >= 0 && columns.end <= self.source.columns(),
      "the rows or columns are out of range");
  const auto into = [&]<class T>(T* to) {
    require(py::isinstance<py::array_t<T, py::array::c_style>>(out), "the destination must be contiguous floats");
    return run(threads, [&](Team team) { return copy_rows(self.source, rows, columns, to, team); });
  };
  return out.itemsize() == sizeof(float) ? into(static_cast<float*>(out.mutable_data()))
                                         : into(static_cast<double*>(out.mutable_data()));
}

}  // namespace

void bind_sources(py::module_& module) {
  py::class_<BoundSource>(module, "Source", py::module_local())
      .def(py::init(&bind_array), "array"_a, "rows"_a = py::none(), "bfloat16"_a = false)
      .def_property_readonly("shape",
                             [](const BoundSource& self) { return Pair{self.source.rows(), self.source.columns()}; })
      .def_property_readonly("exponent", [](const BoundSource& self) { return frame_of(self).exponent; })
      .def_property_readonly(
          "exponents", [](const BoundSource& self) { return column_exponents(frame_of(self), self.source.columns()); })
      .def_property_readonly(
          "shift",
          [](const BoundSource& self) { return column_values(frame_of(self).wide.shift, self.source.columns()); })
      .def_property_readonly(
          "residual",
          [](const BoundSource& self) { return column_values(frame_of(self).wide.residual, self.source.columns()); })
      .def("centred", reframed<centred>)
      .def("finely_centred", reframed<finely_centred>)
      .def("near_centred",
           [](const BoundSource& self, int threads) {
             require(self.source.row_frame != nullptr, "expected rows of unit length");
             return reframed<near_centred>(self, threads);
           })
      .def("scaled", reframed<scaled>)
      .def("with_gain",
           [](const BoundSource& self, const Contiguous<double>& gain) {
             require(gain.size() == self.source.columns(), "expected a gain for each column");
             return self.with(with_gain(self.source, span_of(gain)));
           })
      .def("with_unit_rows",
           [](const BoundSource& self, bool remove_mean, int threads) {
             return self.with(run(threads, [&](Team team) { return with_unit_rows(self.source, remove_mean, team); }));
           })
      .def("require_finite",
           [](const BoundSource& self, int threads) {
             run(threads, [&](Team team) { require_finite(self.source.view, team); });
           })
      .def("row_squares",
           [](const BoundSource& self, int threads) {
             std::vector<double> squares(self.source.rows());
             run(threads, [&](Team team) { row_squares(self.source, squares.data(), team); });
             return to_numpy(std::move(squares));
           })
      .def("column_squares",
           [](const BoundSource& self, int threads) {
             return column_values(run(threads, [&](Team team) { return column_squares(self.source, team); }),
                                  self.source.columns());
           })
      .def("dominant_outliers",
           [](const BoundSource& self, double effective_rows, int threads) {
             require(self.source.rows() > 0 && self.source.plain(), "expected rows as they are stored");
             return run(threads, [&](Team team) { return dominant_outliers(self.source, effective_rows, team); });
           })
      .def("copy_into", copy_into, "first_row"_a, "out"_a, "threads"_a, "first_column"_a = 0);

  module.def("outlier_limit", [](const Contiguous<double>& lengths) { return outlier_limit(span_of(lengths)); });
  module.def("choose_exponents", [](const Contiguous<double>& log_ranges, const Contiguous<double>& log_sizes) {
    require(log_ranges.size() > 0 && log_sizes.size() == log_ranges.size(),
            "expected a range and a size for each column");
    Frame frame;
    choose_exponents(span_of(log_ranges), span_of(log_sizes), frame);
    return py::make_tuple(frame.exponent, column_exponents(frame, log_ranges.size()));
  });
}

}  // namespace layersim
