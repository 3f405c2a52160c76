#include "bindings/bindings.hpp"
#include "engine/cores.hpp"
#include "engine/framing.hpp"
#include "engine/panel.hpp"

namespace layersim {
namespace {

bool is_finalizing() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

// Releases the GIL for its lifetime.
class Released {
 public:
  Released() = default;
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() { park_if_left_behind(); }

  // Runs Python's signal handlers, and reports progress. Either may throw.
  void poll(Index terms) const {
    park_if_left_behind();
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!began_finalizing_) py::module_::import("layersim._progress").attr("advance")(terms);
  }

 private:
  // A daemon thread that asks for the GIL while Python shuts down is unwound by force, which would abort the process.
  void park_if_left_behind() const {
    while (!began_finalizing_ && is_finalizing()) std::this_thread::sleep_for(std::chrono::hours(1));
  }

  bool began_finalizing_ = is_finalizing();
  py::gil_scoped_release release_;
};

}  // namespace

void run_released(int threads, const std::function<void(Team)>& work) {
  if (threads <= 0) threads = default_threads();
  const Released released;
  Interruption interruption([&](Index terms) { released.poll(terms); });
  work(Team(threads, interruption));
}

}  // namespace layersim

PYBIND11_MODULE(LAYERSIM_MODULE, module) {
  using namespace layersim;

  module.attr("level") = isa::name;
  module.attr("compiler") = __VERSION__;
  module.attr("has_openmp") = has_openmp();
  module.attr("tile_side") = tile_side;
  module.def("default_threads", default_threads);
  module.def("offered_threads", offered_threads);
  module.def("set_offered_threads", set_offered_threads);
  module.def("set_cpu_quota", set_cpu_quota);
  module.def("take_part_of_cores", [](int part, int parts) {
    require(within(part, parts), "there is no such part");
    take_part_of_cores(part, parts);
  });
  module.def("limit_kept_memory", limit_kept_memory);

  static const py::handle bad_value = py::exception<BadValue>(module, "BadValue", PyExc_ValueError).release();
  py::register_local_exception_translator(
      [](std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
        try {
          if (thrown) std::rethrow_exception(thrown);
        } catch (const BadValue& error) {
          PyErr_SetObject(bad_value.ptr(), py::make_tuple(error.layer, error.row, error.column).ptr());
        }
      });

  module.def("cycles_per_term",
             [](const std::string& arithmetic) { return cycles_per_term(arithmetic_named(arithmetic)); });
  module.def("peak_rate", [](const std::string& arithmetic, int threads) {
    return run(threads, [&](Team team) {
      std::vector<double> rates(team.size());
      team.for_each(team.size(), [&](Index i) {
        for (int trial = 0; trial < 8; ++trial)
          rates[i] = std::max(rates[i], kernel_rate(recipe_for(arithmetic_named(arithmetic), false, 0, true)));
      });
      return std::ranges::max(rates) * team.size();
    });
  });

  bind_sources(module);
  bind_inbox(module);
  bind_feature_route(module);
  bind_sample_route(module);
  bind_direct_route(module);
  bind_solvers(module);
}
