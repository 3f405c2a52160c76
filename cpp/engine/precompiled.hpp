// The system headers that nearly every file of the core includes. Parsing them takes longer than compiling a small
// file, so the build does it once for each instruction set. Files still include what they use.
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

#ifdef __SSE2__
#include <immintrin.h>
#endif
