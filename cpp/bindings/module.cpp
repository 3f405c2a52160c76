#include "bindings/bindings.hpp"
#include "engine/cores.hpp"

namespace layersim {
namespace {

double peak_rate(std::string_view arithmetic, int threads) {
  constexpr int trials = 8;
  const Recipe recipe = recipe_for(named<Arithmetic>(arithmetic, arithmetic_names), false, 0, true);
  return run(threads, [&](Team team) {
    Values rates(team.size());
    team.for_each(team.size(), [&](Index i) {
      for (int trial = 0; trial < trials; ++trial) rates[i] = std::max(rates[i], kernel_rate(recipe));
    });
    return std::ranges::max(rates) * team.size();
  });
}

void bind(py::module_& module) {
  module.attr("level") = instruction_set();
  module.attr("compiler") = __VERSION__;
  module.attr("has_openmp") = has_openmp();
  module.attr("tile_side") = tile_side;
  module.attr("panel_rows") = pass_depth(Arithmetic::int16);
  module.def("default_threads", default_threads);
  module.def("offered_threads", offered_threads);
  module.def("set_offered_threads", set_offered_threads);
  module.def("set_cpu_quota", set_cpu_quota);
  module.def("limit_kept_memory", limit_kept_memory);
  module.def("peak_rate", peak_rate);

  bind_calls(module);
  bind_rows(module);
  bind_inbox(module);
  bind_parts(module);
  bind_sketches(module);
  bind_geometry(module);
  bind_queries(module);
  bind_summaries(module);
  bind_matrices(module);
  bind_links(module);
}

}  // namespace
}  // namespace layersim

// The bindings are compiled once and linked into every level's module, where Python looks for one of these names.
PYBIND11_MODULE(_core_portable, module) { layersim::bind(module); }
PYBIND11_MODULE(_core_avx2, module) { layersim::bind(module); }
PYBIND11_MODULE(_core_avxvnni, module) { layersim::bind(module); }
PYBIND11_MODULE(_core_avx512, module) { layersim::bind(module); }
PYBIND11_MODULE(_core_dotprod, module) { layersim::bind(module); }
