// The helpers are one OpenMP region, which a thread of its own opens and keeps open while jobs keep coming. A region
// for each job, opened by the caller, would be simpler, but
// - it cannot end until every thread has had a core, and another library's idle threads may be spinning on those;
// - its own threads then spin for milliseconds, which slows that library's next call;
// - after fork() it waits for ever for the parent's threads.
// A build without OpenMP differs only in `open_region`, which then starts plain threads.
#include "engine/helpers.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "engine/cores.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif
#ifndef _WIN32
#include <pthread.h>
#endif

namespace layersim {
namespace {

using namespace std::chrono_literals;

thread_local int own_number = 0;

// Spins for long enough to bridge the Python between two calls, and tells whether the condition came true.
template <class Condition>
bool soon(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + 400us;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

// Calls serve(1), ..., serve(threads − 1), each on a thread of its own.
void open_region(int threads, const std::function<void(int)>& serve) {
  threads = std::min(threads, thread_limit());
  if (threads < 2) return;
#ifdef _OPENMP
  // Threads that are bound to cores leave the first to the caller.
  const int first = threads_are_bound() ? 0 : 1;
#pragma omp parallel num_threads(threads - first)
  if (const int number = omp_get_thread_num() + first; number > 0) serve(number);
#else
  std::vector<std::thread> others;
  try {
    for (int number = 2; number < threads; ++number) others.emplace_back(serve, number);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
  }
  serve(1);
  for (std::thread& other : others) other.join();
#endif
}

struct Job {
  const std::function<void()>& work;
  int threads;
};

class Helpers {
 public:
  // The caller works alone if the system has no thread to spare.
  static std::shared_ptr<Helpers> start(int threads) {
    auto helpers = std::make_shared<Helpers>();
    try {
      std::thread([helpers, threads] { open_region(threads, [&](int number) { helpers->serve(number); }); }).detach();
      helpers->threads_ = threads;
    } catch (const std::system_error&) {
      helpers->threads_ = 1;
    }
    return helpers;
  }

  [[nodiscard]] bool can_give(int threads) const { return threads_ >= threads && !dismissed_; }

  void post(const Job& job) {
    core_ = current_core();
    job_ = &job;
    ++posts_;
    if (sleeping_ == 0) return;
    const std::scoped_lock lock(mutex_);
    news_.notify_all();
  }

  void withdraw(const std::function<void()>& idle) {
    job_ = nullptr;
    const auto finished = [&] { return working_ == 0; };
    if (soon(finished)) return;
    std::unique_lock lock(mutex_);
    awaited_ = true;
    while (!finished_.wait_for(lock, 50ms, finished)) {
      lock.unlock();
      idle();
      lock.lock();
    }
    awaited_ = false;
  }

 private:
  void serve(int number) {
    own_number = number;
    bool wanted = true;  // one that is not does not spin, so that it keeps to a lowered limit
    for (unsigned seen = 0; (wanted && soon([&] { return posts_ != seen; })) || sleep_past(seen);) {
      seen = posts_;
      keep_off(core_);
      ++working_;
      if (const Job* job = job_) {
        wanted = number < job->threads;
        if (wanted) job->work();
      }
      if (--working_ == 0 && awaited_) {
        const std::scoped_lock lock(mutex_);
        finished_.notify_one();
      }
    }
    own_number = 0;
  }

  // Helpers do not stay idle for long, since GCC's OpenMP slows other teams while there are more threads than cores.
  bool sleep_past(unsigned seen) {
    std::unique_lock lock(mutex_);
    ++sleeping_;
    if (!news_.wait_for(lock, 100ms, [&] { return posts_ != seen; })) dismissed_ = true;
    --sleeping_;
    return !dismissed_;
  }

  int threads_ = 1;
  std::atomic<const Job*> job_ = nullptr;
  std::atomic<unsigned> posts_ = 0;
  std::atomic<int> core_ = -1, working_ = 0, sleeping_ = 0;
  std::atomic<bool> awaited_ = false, dismissed_ = false;
  std::mutex mutex_;
  std::condition_variable news_, finished_;
};

thread_local std::shared_ptr<Helpers> own_helpers;

}  // namespace

void work_together(int threads, const std::function<void()>& work, const std::function<void()>& idle) {
#ifndef _WIN32
  // A forked child has none of the helpers, and must not use their lock.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { own_helpers.reset(); });
#endif
  const Job job{work, threads};
  // Taken while it is in use, since a signal handler may call the library from within `work`.
  std::shared_ptr<Helpers> helpers = std::move(own_helpers);
  if (!helpers || !helpers->can_give(threads)) helpers = Helpers::start(threads);
  helpers->post(job);
  work();
  helpers->withdraw(idle);
  own_helpers = std::move(helpers);
}

AsCaller::AsCaller() : outer_number_(std::exchange(own_number, 0)) {}
AsCaller::~AsCaller() { own_number = outer_number_; }

int thread_number() { return own_number; }

}  // namespace layersim
