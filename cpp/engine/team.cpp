#include "engine/team.hpp"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>
#endif

namespace layersim {

void Interruption::check() {
  if (stopped_.load(std::memory_order_relaxed)) throw Stopped();
  if (!poll_ || std::this_thread::get_id() != owner_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return;
  if (next_poll_ != decltype(next_poll_){}) poll_(terms_.exchange(0));
  next_poll_ = now + std::chrono::milliseconds(50);
}

Team Team::sized_for(double cycles) const {
  constexpr double cycles_per_thread = 60e3;
  return {static_cast<int>(std::clamp<double>(cycles / cycles_per_thread, 1, threads_)), *interruption_};
}

namespace {

int threads_in_region() {
#ifdef _OPENMP
  return omp_get_num_threads();
#else
  return 1;
#endif
}

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

// When something else, such as the idle threads of NumPy's BLAS, holds the other cores, the whole team lands on one.
// Each region then costs a time slice of spinning, and one thread alone is quicker until the cores come free.
std::chrono::steady_clock::time_point& crowded_until() {
  thread_local std::chrono::steady_clock::time_point until;
  return until;
}

// OpenMP's own barrier spins for milliseconds. If a thread has lost its core, to another library's spinning threads or
// another process, the others must sleep instead, so that it can have one of theirs.
class Rendezvous {
 public:
  template <class Idle>
  void arrive_and_wait(int threads, Idle idle) {
    if (++arrived_ == threads) {
      const std::scoped_lock lock(mutex_);
      all_here_.notify_all();
      return;
    }
    const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (arrived_ < threads && std::chrono::steady_clock::now() < patience) {
    }
    if (arrived_ == threads) return;
    std::unique_lock lock(mutex_);
    while (!all_here_.wait_for(lock, std::chrono::milliseconds(50), [&] { return arrived_ == threads; })) {
      lock.unlock();
      idle();
      lock.lock();
    }
  }

 private:
  std::atomic<int> arrived_ = 0;
  std::mutex mutex_;
  std::condition_variable all_here_;
};

}  // namespace

void Team::run_parallel(Index count, const std::function<void(Index)>& task) const {
  if (std::chrono::steady_clock::now() < crowded_until()) {
    alone().for_each(count, std::cref(task));
    return;
  }
  std::atomic<Index> next = 0;
  std::atomic<bool> spread = current_core() < 0;
  const int home = current_core();
  std::mutex mutex;
  std::exception_ptr failure;
  bool abandoned = false;
  Rendezvous end;

  // No exception may leave a parallel region.
  const auto guarded = [&](auto work) {
    try {
      work();
    } catch (const Interruption::Stopped&) {
      const std::scoped_lock lock(mutex);
      abandoned = true;
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
      interruption_->stop();
    }
  };

#ifdef _OPENMP
#pragma omp parallel num_threads(threads_)
#endif
  {
    guarded([&] {
      for (Index i = next++; i < count; i = next++) {
        check();
        task(i);
      }
    });
    if (current_core() != home) spread = true;
    end.arrive_and_wait(threads_in_region(), [&] { guarded([&] { check(); }); });
  }

  if (!spread) crowded_until() = std::chrono::steady_clock::now() + std::chrono::milliseconds(25);
  if (failure) std::rethrow_exception(failure);
  if (abandoned) throw Interruption::Stopped();
}

#ifdef _OPENMP
int thread_number() { return omp_get_thread_num(); }
int default_threads() { return omp_get_max_threads(); }
bool has_openmp() { return true; }
#else
int thread_number() { return 0; }
int default_threads() { return 1; }
bool has_openmp() { return false; }
#endif

#if defined(__linux__) && defined(_OPENMP)

namespace {

// The library may first be imported after the fork, so ask the kernel: the ninth field holds PF_FORKNOEXEC.
bool forked_without_exec() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & 0x40U) != 0;
}

}  // namespace

bool thread_was_forked() {
  static std::atomic<bool> forked = [] {
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return forked_without_exec();
  }();
  return forked && syscall(SYS_gettid) == getpid();
}

#else

bool thread_was_forked() { return false; }

#endif

}  // namespace layersim
