#include "engine/team.hpp"

#include <algorithm>
#include <exception>
#include <mutex>

#include "engine/cores.hpp"

namespace layersim {

void Interruption::check() {
  if (stopped_.load(std::memory_order_relaxed)) throw Stopped();
  if (!poll_ || std::this_thread::get_id() != owner_) return;
  if (free_checks_ > 0) {
    --free_checks_;
    return;
  }
  const auto now = std::chrono::steady_clock::now();
  if (now < next_poll_) return;
  if (next_poll_ != decltype(next_poll_){}) poll_(terms_.exchange(0));
  constexpr std::chrono::milliseconds poll_interval(50);  // prompt for Ctrl-C, and seldom enough to take the GIL
  next_poll_ = now + poll_interval;
}

Team Team::sized_for(double cycles) const {
  constexpr double cycles_per_thread = 60e3;
  return {static_cast<int>(std::clamp<double>(cycles / cycles_per_thread, 1, threads_)), *interruption_};
}

Team Team::share_among(Index workers) const {
  if (workers <= 1) return *this;
  // OpenMP would bind the helpers of every worker to the same cores.
  return {threads_are_bound() ? 1 : static_cast<int>(threads_ / workers), *interruption_};
}

void Team::run_parallel(Index count, const std::function<void(Index)>& task) const {
  std::atomic<Index> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  bool abandoned = false;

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

  const auto take_tasks = [&] {
    for (Index i = next++; i < count; i = next++) {
      check();
      task(i);
    }
  };
  const auto while_waiting = [&] {
    interruption_->expect_long_waits();
    check();
  };
  work_together(threads_, [&] { guarded(take_tasks); }, [&] { guarded(while_waiting); });

  if (failure) std::rethrow_exception(failure);
  if (abandoned) throw Interruption::Stopped();
}

}  // namespace layersim
