// The system headers that nearly every file of the core includes. Parsing them takes longer than compiling a small
// file, so the build does it once for each library. Files still include what they use.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <thread>
#include <vector>

#if defined(__SSE2__) && !defined(LAYERSIM_EVERY_LEVEL)
#include <immintrin.h>
#endif
