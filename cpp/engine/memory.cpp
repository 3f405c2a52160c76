#include "engine/memory.hpp"

#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace layersim {

void Release::operator()(const void* /*aligned*/) const noexcept { ::operator delete(block); }

std::unique_ptr<void, Release> allocate(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{1} << 21U;
  const bool huge = bytes >= huge_page;
  const std::size_t alignment = huge ? huge_page : 64;
  bytes = (bytes + alignment - 1) / alignment * alignment;

  // Aligned by hand, because the allocator reuses plain blocks far better than aligned ones.
  std::size_t space = bytes + alignment;
  void* const block = ::operator new(space);
  void* aligned = block;
  std::align(alignment, bytes, aligned, space);
#ifdef __linux__
  if (huge) madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return {aligned, Release{block}};
}

}  // namespace layersim
