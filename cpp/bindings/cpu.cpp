// Tells Python which builds of the core this CPU can run. It is compiled for the baseline, so any CPU can import it.
#include <pybind11/pybind11.h>

namespace py = pybind11;

PYBIND11_MODULE(_cpu, module) {
  module.def("levels", [] {
    py::list levels;
    levels.append("portable");
#ifdef __x86_64__
    // These ask the operating system too, which must save the wider registers.
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
      return levels;
    levels.append("avx2");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
      levels.append("avx512");
    }
#endif
    return levels;
  });
}
