#include "engine/memory.hpp"

#include <atomic>
#include <bit>
#include <cstdint>
#include <new>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace layersim {
namespace {

constexpr std::size_t huge_page = std::size_t{1} << 21U;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t least_kept = SIZE_MAX;  // slack and reuse would hide overruns
#else
constexpr std::size_t least_kept = std::size_t{1} << 15U;
#endif

thread_local std::size_t scope_limit = SIZE_MAX;

// Recent blocks are kept for the next call. The system would take them back, and faulting them in again costs a tenth
// of a large product and half of a small one. No thread ever waits for the lock, so a fork while it is held merely
// turns the pool off.
class Pool {
 public:
  void* take(std::size_t bytes) {
    if (busy_.test_and_set(std::memory_order_acquire)) return nullptr;
    void* found = nullptr;
    Release* const end = kept_ + count_;
    if (Release* match = std::ranges::find(kept_, end, bytes, &Release::bytes); match != end) {
      found = match->block;
      remove(match);
    }
    busy_.clear(std::memory_order_release);
    return found;
  }

  bool keep(Release block) {
    if (busy_.test_and_set(std::memory_order_acquire)) return false;
    const std::size_t room = std::min({capacity, limit.load(std::memory_order_relaxed), scope_limit});
    const bool wanted = block.bytes <= room / 2;
    while (bytes_ + (wanted ? block.bytes : 0) > room || count_ == std::size(kept_)) {
      ::operator delete(kept_[0].block);
      remove(kept_);
    }
    if (wanted) {
      kept_[count_++] = block;
      bytes_ += block.bytes;
    }
    busy_.clear(std::memory_order_release);
    return wanted;
  }

  std::atomic<std::size_t> limit = SIZE_MAX;

 private:
  static constexpr std::size_t capacity = 32 * huge_page, most_blocks = 128;

  void remove(Release* entry) {
    bytes_ -= entry->bytes;
    std::copy(entry + 1, kept_ + count_--, entry);
  }

  std::atomic_flag busy_;
  Release kept_[most_blocks];  // oldest first
  std::size_t count_ = 0, bytes_ = 0;
};

constinit Pool pool;

}  // namespace

void limit_kept_memory(std::size_t bytes) { pool.limit = bytes; }

KeptMemoryScope::KeptMemoryScope(std::size_t bytes) : outer_(std::exchange(scope_limit, bytes)) {}
KeptMemoryScope::~KeptMemoryScope() { scope_limit = outer_; }

void Release::operator()(void* /*aligned*/) const noexcept {
  if (bytes < least_kept || !pool.keep(*this)) ::operator delete(block);
}

std::unique_ptr<void, Release> allocate(std::size_t bytes) {
  constexpr std::size_t least_huge = huge_page * 7 / 8;  // which wastes little of a huge page
  constexpr std::size_t sizes_an_octave = 8;
  const bool kept = bytes >= least_kept;
  const bool huge = kept && bytes >= least_huge;
  const std::size_t alignment = huge ? huge_page : cache_line;
  // A huge page that would stay mostly empty is not worth clearing.
  [[maybe_unused]] const std::size_t advised = (bytes + huge_page / 4) / huge_page * huge_page;
  // Few sizes make for more matches.
  const std::size_t step = std::max(alignment, kept && !huge ? std::bit_floor(bytes) / sizes_an_octave : 1);
  bytes = (bytes + step - 1) / step * step;

  // Aligned by hand, because the allocator reuses plain blocks far better than aligned ones.
  std::size_t space = bytes + alignment;
  void* const reused = kept ? pool.take(bytes) : nullptr;
  void* const block = reused != nullptr ? reused : ::operator new(space);
  void* aligned = block;
  std::align(alignment, bytes, aligned, space);
#ifdef __linux__
  if (huge && reused == nullptr) madvise(aligned, advised, MADV_HUGEPAGE);
#endif
  return {aligned, Release{block, kept ? bytes : 0}};
}

}  // namespace layersim
