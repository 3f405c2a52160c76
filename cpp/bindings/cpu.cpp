// Tells Python which builds of the core this CPU can run. It is compiled for the baseline, so any CPU can import it.
#include <pybind11/pybind11.h>

#include "kernels/cpu.hpp"

namespace py = pybind11;

PYBIND11_MODULE(_cpu, module) {
  module.def("levels", [] {
    py::list levels;
    levels.append("portable");
#ifdef __x86_64__
    if (layersim::cpu::runs_avx2_level()) levels.append("avx2");
    if (layersim::cpu::runs_avxvnni_level()) levels.append("avxvnni");
    if (layersim::cpu::runs_avx512_level()) levels.append("avx512");
#elif defined(__aarch64__) && defined(__linux__)
    if (layersim::cpu::runs_dotprod_level()) levels.append("dotprod");
#endif
    return levels;
  });
}
