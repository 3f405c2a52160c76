// Where a stream's small batches wait until there are enough rows to multiply.
#pragma once

#include <span>

#include "engine/source.hpp"
#include "engine/team.hpp"

namespace layersim {

class Inbox {
 public:
  // For batches like this one. It holds float32 if `narrow`, and otherwise float64.
  Inbox(std::span<const Source> batch, Index capacity, bool narrow);

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index capacity() const { return capacity_; }
  [[nodiscard]] bool narrow() const { return item_size_ == sizeof(float); }
  [[nodiscard]] Index layers() const { return std::ssize(*spaces_); }
  [[nodiscard]] View waiting(Index layer) const;

  // One with no rows, in the same space.
  [[nodiscard]] Inbox emptied() const;

  // Whether a batch has this inbox's layers, and no more rows or precision than it has room for.
  [[nodiscard]] bool fits(std::span<const Source> batch) const;
  // Copies such a batch behind the waiting rows, and tells whether it is finite. It counts only once it is committed.
  [[nodiscard]] bool stage(std::span<const Source> batch, Team team) const;
  void commit(Index rows) { rows_ += rows; }

 private:
  struct Space {
    Index width;
    Index column_stride;  // in values; 1 unless it is stored by columns
    Buffer<char> bytes;
  };

  std::shared_ptr<const std::vector<Space>> spaces_;
  Index capacity_, item_size_, rows_ = 0;
};

}  // namespace layersim
