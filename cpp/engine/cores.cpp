#include "engine/cores.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <climits>
#include <cstdlib>
#include <thread>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include <sched.h>
#elif defined(_WIN32)
#include <windows.h>
#endif

namespace layersim {
namespace {

// The positive number that the variable's value starts with, or 0.
int count_in(const char* variable) noexcept {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): read while the library loads
  return value == nullptr ? 0 : static_cast<int>(std::clamp<long long>(std::strtoll(value, nullptr, 10), 0, INT_MAX));
}

const int requested_threads = count_in("OMP_NUM_THREADS");
std::atomic<int> most_by_default = INT_MAX;

}  // namespace

#ifdef _OPENMP

bool has_openmp() { return true; }
int offered_threads() { return omp_get_max_threads(); }
void set_offered_threads(int threads) { omp_set_num_threads(threads); }
int thread_limit() { return omp_get_thread_limit(); }
bool threads_are_bound() { return omp_get_proc_bind() != omp_proc_bind_false; }

#else

namespace {

int usable_cores() noexcept {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#elif defined(_WIN32)
  // The masks cover one group of up to 64 cores, so they say something only where they differ.
  if (DWORD_PTR allowed = 0, all = 0; GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed != all) {
    return std::popcount(allowed);
  }
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

const int offered_at_first = requested_threads > 0 ? requested_threads : usable_cores();
const int requested_limit = count_in("OMP_THREAD_LIMIT");
thread_local int offered_here = 0;

}  // namespace

bool has_openmp() { return false; }
int offered_threads() { return offered_here > 0 ? offered_here : offered_at_first; }
void set_offered_threads(int threads) { offered_here = std::max(1, threads); }
int thread_limit() { return requested_limit > 0 ? requested_limit : INT_MAX; }
bool threads_are_bound() { return false; }

#endif

void set_cpu_quota(int cores) { most_by_default = cores > 0 ? std::max(cores, requested_threads) : INT_MAX; }

int default_threads() { return std::min(offered_threads(), most_by_default.load(std::memory_order_relaxed)); }

#ifdef __linux__

int current_core() { return sched_getcpu(); }

void keep_off(int core) {
  cpu_set_t allowed;
  if (core != current_core() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

int current_core() { return 0; }
void keep_off(int /*core*/) {}

#endif

}  // namespace layersim
