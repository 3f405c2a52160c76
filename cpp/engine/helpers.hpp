// The threads that help one calling thread.
#pragma once

#include <functional>

namespace layersim {

// Runs `work` on the calling thread, and on as many of `threads` − 1 others as arrive before that returns.
// It then waits for those, calling `idle` now and then. Neither function may throw.
void work_together(int threads, const std::function<void()>& work, const std::function<void()>& idle);

// 0 on a calling thread, and from 1 on its helpers.
int thread_number();

}  // namespace layersim
