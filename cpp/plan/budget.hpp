// How much memory a call may plan for, and what it asks of the program that made it.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/index.hpp"

namespace layersim {

inline constexpr double mebibyte = 0x1p20;

// In bytes. They depend on the settings and the machine, never on what is free, so that a call repeats its bits.
struct MemoryLimits {
  double planned = HUGE_VAL;       // what to plan for, given the choice
  double most = HUGE_VAL;          // what to plan for, given none
  double buffer = HUGE_VAL;        // for a buffer whose size only affects speed
  double unquestioned = HUGE_VAL;  // what may be taken without asking
  double kept = HUGE_VAL;          // of freed buffers, for the next call
};

// What memory is for: the name of a message, and the figures in it.
struct Need {
  const char* name;
  Index first = 0, second = 0;
};

// What a call is about to take.
struct Forecast {
  double terms = 0, seconds = 0;
  double tolerance = 0, seconds_with_it = 0;  // of one that would save much, if none was asked for
};

// Only the thread that made the call may use its host.
class Host {
 public:
  virtual ~Host() = default;
  virtual MemoryLimits limits() = 0;
  // Throws if the work may not run. `divisible` work is refused sooner, to be done in parts.
  virtual void admit(double bytes, Need need, bool divisible) = 0;
  virtual void open_progress(Forecast forecast, const char* stage) = 0;
  virtual void close_progress() noexcept = 0;
};

// Asking the host takes as long as small work does, so unless its limits are given, it is asked only about large sizes.
class Budget {
 public:
  Budget(Host& host, std::optional<MemoryLimits> limits) : host_(&host), limits_(limits) {}
  // For tasks on other threads, whose memory has been reserved already.
  Budget() : limits_(MemoryLimits{}) {}

  [[nodiscard]] bool fits(double bytes) { return negligible(bytes) || bytes <= limits().planned; }
  [[nodiscard]] bool fits_if_it_must(double bytes) { return negligible(bytes) || bytes <= limits().most; }
  [[nodiscard]] bool fits_buffer(double bytes) { return negligible(bytes) || bytes <= limits().buffer; }
  [[nodiscard]] double buffer(double wanted) { return negligible(wanted) ? wanted : std::min(wanted, limits().buffer); }

  void reserve(double bytes, Need need, bool divisible = false) {
    if (!negligible(bytes) && bytes > limits().unquestioned) host_->admit(bytes, need, divisible);
  }

 private:
  friend class Progress;

  [[nodiscard]] bool negligible(double bytes) const { return !limits_ && bytes <= 4 * mebibyte; }
  const MemoryLimits& limits() { return limits_ ? *limits_ : limits_.emplace(host_->limits()); }

  Host* host_ = nullptr;
  std::optional<MemoryLimits> limits_;
};

// Shows a bar during its life, if multiplying this many terms could take a second. One that begins during another's
// life is a stage of that one.
class Progress {
 public:
  static constexpr double long_work = 2e10;

  Progress(const Budget& budget, Forecast forecast, const char* stage)
      : host_(forecast.terms > long_work ? budget.host_ : nullptr) {
    if (host_ != nullptr) host_->open_progress(forecast, stage);
  }
  Progress(const Budget& budget, double terms, const char* stage) : Progress(budget, Forecast{terms}, stage) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (host_ != nullptr) host_->close_progress();
  }

 private:
  Host* host_;
};

}  // namespace layersim
