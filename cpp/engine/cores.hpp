// How many threads to use by default, and on which cores they run.
#pragma once

namespace layersim {

bool has_openmp();

// What OpenMP offers the calling thread, which follows OMP_NUM_THREADS and CPU affinity until threadpoolctl sets it.
// A build without OpenMP keeps the same rules.
int offered_threads();
void set_offered_threads(int threads);

// OMP_THREAD_LIMIT, which caps even a number that the caller names.
int thread_limit();

// The cores' worth of time that the job is allowed, or 0 for no limit. OpenMP knows nothing of it.
void set_cpu_quota(int cores);

// Those on offer, up to the quota. A larger OMP_NUM_THREADS overrides the quota.
int default_threads();

// Whether OpenMP binds its threads to cores, as under OMP_PROC_BIND.
bool threads_are_bound();

int current_core();

// When no core is idle, Linux wakes a thread on its waker's, where the two could only take turns.
void keep_off(int core);

}  // namespace layersim
