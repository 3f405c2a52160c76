// Asking queries of layers. Cells come back as named tuples, which are quick to make and to read.
#include "bindings/bindings.hpp"
#include "resampling/resampling.hpp"
#include "summaries/caveats.hpp"
#include "summaries/forecast.hpp"
#include "summaries/neighbors.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

using namespace py::literals;

template <class Struct>
PyTypeObject* record_type = nullptr;

template <class Struct>
void bind_record(py::module_& module, const char* name, std::initializer_list<const char*> fields) {
  static const std::string full_name = std::string("layersim._native.core.") + name;
  static std::vector described = each(fields, [](const char* field) { return PyStructSequence_Field{field, nullptr}; });
  described.push_back({});
  PyStructSequence_Desc description{full_name.c_str(), nullptr, described.data(), static_cast<int>(fields.size())};
  record_type<Struct> = PyStructSequence_NewType(&description);
  if (record_type<Struct> == nullptr) throw py::error_already_set();
  module.attr(name) = py::handle(reinterpret_cast<PyObject*>(record_type<Struct>));
}

template <class Struct, class... Fields>
py::object record(const Fields&... fields) {
  auto result = py::reinterpret_steal<py::object>(PyStructSequence_New(record_type<Struct>));
  if (!result) throw py::error_already_set();
  const auto as_object = []<class T>(const T& field) -> py::object {
    if constexpr (std::is_base_of_v<py::object, T>) {
      return field;
    } else {
      return py::cast(field);
    }
  };
  Py_ssize_t place = 0;
  (PyStructSequence_SetItem(result.ptr(), place++, as_object(fields).release().ptr()), ...);
  return result;
}

py::object array_or_none(const Values& values) { return values.empty() ? py::none() : py::object(to_numpy(values)); }

py::object to_python(Cell& cell) {
  if (const auto* c = std::get_if<Alignment>(&cell))
    return record<Alignment>(c->n, c->cross, c->first, c->second, c->log_scale, c->debiased, c->chance);
  if (const auto* c = std::get_if<BasisProduct>(&cell)) {
    return record<BasisProduct>(c->n, c->count, c->first_trace, c->second_trace, c->squared_norm, c->nuclear_norm,
                                array_or_none(c->values), array_or_none(c->weights), c->chance, c->widest,
                                c->squared_distance);
  }
  if (const auto* c = std::get_if<RowAngles>(&cell)) return record<RowAngles>(c->n, c->cosines, c->angles);
  if (const auto* c = std::get_if<SharedNeighbors>(&cell))
    return record<SharedNeighbors>(c->n, c->k, c->shared, array_or_none(c->counts), c->chance);
  if (const auto* c = std::get_if<SharedLinks>(&cell))
    return record<SharedLinks>(c->n, c->k, to_numpy(c->samples), array_or_none(c->agreement));
  if (const auto* c = std::get_if<LinkRanks>(&cell)) return record<LinkRanks>(c->n, c->mean);
  if (const auto* c = std::get_if<GraphSpectra>(&cell))
    return record<GraphSpectra>(to_numpy(c->first), to_numpy(c->second));
  if (auto* c = std::get_if<UnitCorrelations>(&cell)) {
    py::object all = py::none();
    if (!c->all.empty()) all = to_numpy(std::move(c->all));
    return record<UnitCorrelations>(to_numpy(c->indices), to_numpy(c->best), all);
  }
  if (auto* c = std::get_if<Predictions>(&cell))
    return record<Predictions>(to_numpy(std::move(c->correlations)), to_numpy(std::move(c->r2)), to_numpy(c->alphas),
                               c->at_floor);
  if (auto* c = std::get_if<CrossMoments>(&cell))
    return record<CrossMoments>(c->n, to_numpy(std::move(c->cross)), to_numpy(c->first_squares),
                                to_numpy(c->second_squares));
  return py::none();
}

py::list to_python(std::vector<Cell> cells) {
  py::list list(cells.size());
  for (std::size_t k = 0; k < cells.size(); ++k) list[k] = to_python(cells[k]);
  return list;
}

py::list to_python(std::vector<Summary> summaries) {
  py::list list;
  for (Summary& summary : summaries) {
    const Notes& notes = summary.notes;
    const auto undefined =
        each(notes.undefined, [](const Undefined& u) { return std::tuple(u.layer, u.cause, u.first, u.second); });
    list.append(record<Summary>(to_python(std::move(summary.cells)), undefined, notes.ranks, notes.conditions,
                                notes.misleads, notes.linear_chance, notes.effective_rows, notes.outliers,
                                notes.errors));
  }
  return list;
}

// Of two plain arrays, and then any gradients. It gives a bare cell if there is nothing more to say, and None for input
// that the caller must check or explain.
py::object summarise_arrays(const Query& query, const py::tuple& arrays, const py::tuple& settings) {
  constexpr Index fewest_rows = 4;  // that every summary takes
  std::vector<Layer> layers = plain_layers(arrays);
  if (layers.size() < 2 || layers[0].rows < fewest_rows) return py::none();
  std::vector<Layer> gradients(layers.begin() + 2, layers.end());
  layers.resize(2);
  Comparison comparison(std::move(layers), {{0, 1}}, asks_for_double(settings));
  comparison.gradients = std::move(gradients);
  try {
    std::vector<Summary> summaries =
        run(settings, py::none(), [&](Call call) { return summarise(query, comparison, call); });
    const Notes& notes = summaries[0].notes;
    if (summaries.size() == 1 && !notes.misleads && notes.undefined.empty()) return to_python(summaries[0].cells[0]);
    return to_python(std::move(summaries));
  } catch (const Undefined&) {
    return py::none();
  } catch (const std::invalid_argument&) {
    return py::none();
  }
}

struct BoundComparison {
  Comparison comparison;
  py::object passes;
  py::object storage;  // what its layers or totals point into

  template <class Work>
  auto run(const py::tuple& settings, Work work) {
    return layersim::run(settings, passes, work);
  }
};

std::optional<Needs> shared_needs(const std::vector<Query>& queries) {
  if (queries.size() < 2) return std::nullopt;
  const auto needs_blocks = [](const Query& query) { return needs_of(query) == Needs::blocks; };
  return std::ranges::any_of(queries, needs_blocks) ? Needs::blocks : Needs::norms;
}

void check_pairs(const std::vector<Pair>& pairs, Index layers) {
  require(layers > 0 && within(pairs, layers), "a pair is out of range");
  const Blocks blocks = Blocks::with_own(pairs);
  for (Index i = 0; i < layers; ++i) require(blocks.has(i, i), "a layer is in no pair");
}

BoundComparison of_layers(const py::sequence& layers, const py::sequence& gradients, std::vector<Pair> pairs,
                          const std::vector<Query>& queries, py::object passes, const py::tuple& settings) {
  check_pairs(pairs, std::ssize(layers));
  BoundComparison bound{{layers_from(layers), std::move(pairs), asks_for_double(settings)},
                        std::move(passes),
                        py::make_tuple(layers, gradients)};
  bound.comparison.gradients = layers_from(gradients, std::ssize(layers));
  bound.comparison.shared = shared_needs(queries);
  share_searches(queries, bound.comparison);
  return bound;
}

BoundComparison of_totals(const py::object& totals, const py::sequence& noise, const py::sequence& sketches,
                          std::vector<Pair> pairs, const std::vector<Query>& queries, bool in_double) {
  BoundComparison bound{
      Comparison::of_stream(std::make_shared<Totals>(totals_from(totals)), std::move(pairs), in_double), py::none(),
      totals};
  bound.comparison.noise = each(noise, [](py::handle squares) { return vector_of<double>(squares); });
  bound.comparison.sketches = sketches_from(sketches);
  require(sketches.empty() ||
              (bound.comparison.totals && widths_of(bound.comparison.sketches) == widths_of(bound.comparison.layers)),
          "the totals are of other sketches");
  bound.comparison.shared = shared_needs(queries);
  return bound;
}

// Gives a function of the settings, which finds the statistics and the weights of each layer of the first pair. It does
// not keep the comparison.
py::cpp_function canonical_weights(BoundComparison& self, const Query& query, const py::tuple& settings) {
  const Pair pair = self.comparison.pairs[0];
  auto subspaces = self.run(settings, [&](Call call) {
    return Subspaces::of(std::get<SubspaceQuery>(query.summary), self.comparison, call);
  });
  require(subspaces->defines(pair), "the pair has no correlations");
  return {[pair, bases = std::move(subspaces), passes = self.passes](const py::tuple& now) {
    std::array<Matrix, 2> weights = run(now, passes, [&](Call call) { return bases->canonical_weights(pair, call); });
    const auto side = [&](Index i) {
      return py::make_tuple(layersim::to_python(bases->basis(pair, i).columns), to_numpy(std::move(weights[i])));
    };
    return py::make_tuple(side(0), side(1));
  }};
}

void require_resident_sides(const Comparison& comparison) {
  require(all_in_memory(comparison.layers) && all_in_memory(comparison.gradients), "expected layers in memory");
  require(std::ranges::max(comparison.pairs)[0] < second_side(comparison), "expected one side's layers first");
}

// Gives a function of orders, one in each row, and of the settings; and how many orders it should get at a time.
py::tuple shuffles(const py::object& bound, const Query& query, Index count, const py::tuple& settings) {
  auto& self = bound.cast<BoundComparison&>();
  require_resident_sides(self.comparison);
  Shuffles plan = self.run(settings, [&](Call call) { return plan_shuffles(query, self.comparison, count, call); });
  const py::cpp_function function([owner = bound, cells = std::move(plan.cells), n = self.comparison.n](
                                      const Contiguous<std::int32_t>& array, const py::tuple& now) {
    const std::span orders(array.data(), static_cast<std::size_t>(array.size()));
    require(array.ndim() == 2 && array.shape(1) == n && within(orders, n), "expected an order in each row");
    return to_python(run(now, py::none(), [&](Call call) { return cells(orders, call); }));
  });
  return py::make_tuple(function, plan.batch);
}

// Gives a function of resamples, each a row that marks the blocks that it keeps, of some of the pairs, and of the
// settings.
py::cpp_function resamples(const py::object& bound, const Query& query, py::handle of_row, Index count,
                           const py::tuple& settings) {
  auto& self = bound.cast<BoundComparison&>();
  require_resident_sides(self.comparison);
  const std::vector<Index> blocks = vector_of<Index>(of_row);
  require(std::ssize(blocks) == self.comparison.n && within(blocks, count), "expected a block for each row");
  Resamples cells =
      self.run(settings, [&](Call call) { return plan_resamples(query, self.comparison, {blocks, count}, call); });
  return {[owner = bound, cells = std::move(cells), count, all = Blocks(self.comparison.pairs)](
              const Contiguous<double>& array, const std::vector<Pair>& pairs, const py::tuple& now) {
    const auto is_known = [&](Pair pair) { return pair[0] < pair[1] && all.has(pair[0], pair[1]); };
    require(!pairs.empty() && std::ranges::all_of(pairs, is_known), "a pair is out of range");
    const Matrix kept = borrowed(array);
    require(kept.rows > 0 && kept.columns == count, "expected a column for each block");
    return to_python(run(now, py::none(), [&](Call call) { return cells(kept, pairs, call); }));
  }};
}

}  // namespace

void bind_summaries(py::module_& module) {
  bind_record<CrossMoments>(module, "CrossMoments", {"n", "cross", "first_squares", "second_squares"});
  bind_record<UnitCorrelations>(module, "UnitCorrelations", {"indices", "best", "all"});
  bind_record<Predictions>(module, "Predictions", {"correlations", "r2", "alphas", "at_floor"});
  bind_record<Alignment>(module, "Alignment", {"n", "cross", "first", "second", "log_scale", "debiased", "chance"});
  bind_record<BasisProduct>(module, "BasisProduct",
                            {"n", "rank", "first_trace", "second_trace", "squared_norm", "nuclear_norm", "values",
                             "weights", "chance", "widest", "squared_distance"});
  bind_record<RowAngles>(module, "RowAngles", {"n", "cosines", "angles"});
  bind_record<SharedNeighbors>(module, "SharedNeighbors", {"n", "k", "shared", "counts", "chance"});
  bind_record<SharedLinks>(module, "SharedLinks", {"n", "k", "samples", "agreement"});
  bind_record<LinkRanks>(module, "LinkRanks", {"n", "mean"});
  bind_record<GraphSpectra>(module, "GraphSpectra", {"first", "second"});
  bind_record<Summary>(module, "Summary",
                       {"cells", "undefined", "ranks", "conditions", "misleads", "linear_chance", "effective_rows",
                        "outliers", "errors"});
  module.attr("long_work") = Progress::long_work;
  module.attr("high_chance") = high_chance;
  module.attr("moment_resolution") = moment_resolution;
  module.def("tolerance", [](bool in_double) { return tolerances(in_double).score; });
  module.def("summarise_arrays", summarise_arrays);

  py::class_<BoundComparison>(module, "Comparison", py::module_local())
      .def_static("of_layers", of_layers)
      .def_static("of_totals", of_totals)
      .def_property_readonly("in_double", [](const BoundComparison& self) { return self.comparison.in_double; })
      .def("summarise",
           [](BoundComparison& self, const Query& query, const py::tuple& settings) {
             return to_python(self.run(settings, [&](Call call) { return summarise(query, self.comparison, call); }));
           })
      .def("jittered",
           [](BoundComparison& self, const std::vector<Pair>& pairs, double size, std::uint64_t seed,
              const py::tuple& settings) {
             for (const auto [i, j] : pairs) require(self.comparison.blocks.has(i, j), "a pair is out of range");
             return BoundComparison{
                 self.run(settings, [&](Call call) { return self.comparison.jittered(pairs, size, seed, call); }),
                 self.passes, self.storage};
           })
      .def("canonical_weights", canonical_weights)
      .def("shuffles", shuffles)
      .def("resamples", resamples);

  module.def("forecast", [](const Query& query, Index n, const std::vector<Index>& widths,
                            const std::vector<Pair>& pairs, bool in_double, int threads) {
    require(n > 1 && !pairs.empty() && within(pairs, std::ssize(widths)), "expected rows, and pairs of the layers");
    return layersim::to_python(run(
        threads, [&](Team team) { return forecast(query, {n, widths, Blocks::with_own(pairs), in_double}, team); }));
  });
  module.def("admit", [](const Query& query, Index n, Pair widths, bool at_least, const py::tuple& settings) {
    run(settings, py::none(), [&](Call call) { admit(query, n, widths, at_least, call); });
  });
}

}  // namespace layersim
