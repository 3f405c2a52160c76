// The threads that help one calling thread.
#pragma once

#include <functional>

namespace layersim {

// Runs `work` on the calling thread, and on as many of `threads` − 1 others as arrive before that returns.
// It then waits for those, calling `idle` now and then. Neither function may throw.
void work_together(int threads, const std::function<void()>& work, const std::function<void()>& idle);

// 0 on a calling thread, and from 1 on its helpers.
int thread_number();

// Makes a helper count as a calling thread for its lifetime, so that it can have helpers of its own.
class AsCaller {
 public:
  AsCaller();
  AsCaller(const AsCaller&) = delete;
  AsCaller& operator=(const AsCaller&) = delete;
  ~AsCaller();

 private:
  int outer_number_;
};

}  // namespace layersim
