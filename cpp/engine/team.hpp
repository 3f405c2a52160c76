// The threads of one call, and its interruption.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "engine/helpers.hpp"
#include "engine/memory.hpp"

namespace layersim {

// Lets any thread learn that the call is to stop. Only the thread that made it runs `poll`, which throws to stop,
// and is told how many terms have been multiplied since it last ran.
class Interruption {
 public:
  explicit Interruption(std::function<void(Index)> poll = {}) : poll_(std::move(poll)) {}

  void check();
  void expect_long_waits() { free_checks_ = 0; }
  void count(Index terms) { terms_.fetch_add(terms, std::memory_order_relaxed); }
  void stop() { stopped_.store(true, std::memory_order_relaxed); }

  // Unwinds the other threads once one has failed.
  struct Stopped : std::exception {};

 private:
  std::function<void(Index)> poll_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_poll_;
  Index free_checks_ = 10;  // small work is over before a look at the clock is worth its time
  std::atomic<bool> stopped_ = false;
  alignas(64) std::atomic<Index> terms_ = 0;  // every thread writes to this, and reads the rest
};

class Team {
 public:
  Team(int threads, Interruption& interruption) : threads_(threads), interruption_(&interruption) {}

  [[nodiscard]] int size() const { return threads_; }
  [[nodiscard]] Team alone() const { return {1, *interruption_}; }

  // As many of the threads as are worth waking for about this many cycles of work.
  [[nodiscard]] Team sized_for(double cycles) const;

  // Tasks that run longer than a few milliseconds call this as they go.
  void check() const { interruption_->check(); }
  void count(Index terms) const { interruption_->count(terms); }

  // Runs task(0), ..., task(count − 1), each on the next free thread, and rethrows the first exception.
  // For results to repeat, they must not depend on which thread ran which task.
  template <class Task>
  void for_each(Index count, Task task) const {
    if (threads_ > 1 && count > 1) {
      run_parallel(count, std::ref(task));
      return;
    }
    for (Index i = 0; i < count; ++i) {
      check();
      task(i);
    }
  }

  // As `for_each`, for tasks of about this many cycles each, which gain little from a second thread. Each is called as
  // task(i, team) with its share of the threads.
  template <class Task>
  void side_by_side(Index count, double cycles, Task task) const {
    const Team workers = sized_for(cycles * static_cast<double>(count));
    const Team share = share_among(std::min<Index>(workers.size(), count));
    workers.for_each(count, [&](Index i) {
      const AsCaller caller;
      task(i, share);
    });
  }

 private:
  [[nodiscard]] Team share_among(Index workers) const;
  void run_parallel(Index count, const std::function<void(Index)>& task) const;

  int threads_;
  Interruption* interruption_;
};

// Scratch space for each thread of a team, to be used only within that team's own tasks.
template <class T>
class PerThread {
 public:
  PerThread(Team team, Index count) : count_(team.size() > 1 ? count : 0), values_(team.size() * count) {}
  [[nodiscard]] T* mine() const { return &values_[thread_number() * count_]; }

 private:
  Index count_;
  Buffer<T> values_;
};

}  // namespace layersim
