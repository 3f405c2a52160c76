// Calls of the core: the GIL, interruption, and the host that grants memory and shows progress.
#include "bindings/bindings.hpp"
#include "engine/cores.hpp"

namespace layersim {
namespace {

// `layersim._host`, which is never released, since a daemon thread may use it to the last.
py::handle host_module;

bool is_finalizing() { return Py_IsFinalizing() != 0; }
thread_local bool began_finalizing = false;  // when this thread's call did, so that it is the one that finalizes

// A daemon thread that asks for the GIL while Python shuts down may be unwound by force, which would abort the process.
void park_if_left_behind() {
  while (!began_finalizing && is_finalizing()) std::this_thread::sleep_for(std::chrono::hours(1));
}

// Releases the GIL for its lifetime.
class Released {
 public:
  Released() { began_finalizing = is_finalizing(); }
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() { park_if_left_behind(); }

 private:
  py::gil_scoped_release release_;
};

// Runs Python's signal handlers, and reports progress. Either may throw.
void poll(Index terms) {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  if (host_module && !began_finalizing) host_module.attr("advance")(terms);
}

class PythonHost final : public Host {
 public:
  MemoryLimits limits() override {
    const WithGil gil;
    const auto [planned, most, buffer, unquestioned, kept] = host_module.attr("limits")().cast<std::array<double, 5>>();
    return {planned, most, buffer, unquestioned, kept};
  }
  void admit(double bytes, Need need, bool divisible) override {
    const WithGil gil;
    host_module.attr("admit")(bytes, need.name, need.first, need.second, divisible);
  }
  void open_progress(Forecast forecast, const char* stage) override {
    const WithGil gil;
    host_module.attr("open_bar")(to_python(forecast), stage);
  }
  void close_progress() noexcept override {
    const WithGil gil;
    PyObject* const result = PyObject_CallMethod(host_module.ptr(), "close_bar", nullptr);
    if (result == nullptr) PyErr_WriteUnraisable(host_module.ptr());
    Py_XDECREF(result);
  }
};

}  // namespace

WithGil::WithGil() noexcept {
  if (PyGILState_Check() == 0) park_if_left_behind();
  state_ = PyGILState_Ensure();
}

void run_released(int threads, const std::function<void(Team)>& work) {
  if (threads <= 0) threads = default_threads();
  const Released released;
  Interruption interruption(poll);
  work(Team(threads, interruption));
}

bool asks_for_double(const py::tuple& settings) {
  return PyUnicode_CompareWithASCIIString(settings[1].ptr(), "double") == 0;
}

void run_released(const py::tuple& settings, py::handle passes, const std::function<void(Call)>& work) {
  require(static_cast<bool>(host_module), "the core has no host");
  PythonHost host;
  std::optional<MemoryLimits> limits;
  std::optional<KeptMemoryScope> kept;
  if (!settings[2].is_none()) kept.emplace(static_cast<std::size_t>(limits.emplace(host.limits()).kept));
  Budget budget(host, limits);
  Passes in_memory;
  const std::unique_ptr<Passes> foreign = passes.is_none() ? nullptr : foreign_passes(passes);
  const bool in_double = asks_for_double(settings);
  const auto with_team = [&](Team team) { work({team, budget, foreign ? *foreign : in_memory, in_double}); };
  run_released(settings[0].cast<int>(), std::ref(with_team));
}

void bind_calls(py::module_& module) {
  module.def("set_host", [](py::object host) { host_module = host.release(); });

  static const py::handle undefined = py::exception<Undefined>(module, "Undefined", PyExc_ValueError).release();
  py::register_local_exception_translator(
      [](std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
        try {
          if (thrown) std::rethrow_exception(thrown);
        } catch (const Undefined& error) {
          PyErr_SetObject(undefined.ptr(), py::make_tuple(error.layer, error.cause, error.first, error.second).ptr());
        }
      });
}

}  // namespace layersim
