#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

constexpr size_t aligned_size(size_t bytes) { return bytes + -bytes % kTensorAlignment; }

// Hands out aligned pieces of one range of memory, which it never reads or writes itself. Safe from any
// thread.
class BlockAllocator : public std::enable_shared_from_this<BlockAllocator> {
 public:
  // The size of a caller's block that holds this much wherever it lies.
  static size_t block_for(size_t bytes) {
    return bytes == 0 ? 0 : aligned_size(bytes) + kTensorAlignment - 1;
  }
  // What fits does not depend on the block's address.
  static std::shared_ptr<BlockAllocator> in_block(std::span<std::byte> block);
  // `start` is aligned.
  BlockAllocator(std::shared_ptr<std::byte> start, size_t bytes);

  size_t size() const { return size_; }
  // Null if no gap holds it. The piece goes back with its last pointer, and keeps the allocator until then.
  std::shared_ptr<std::byte> take(size_t bytes);

 private:
  void give_back(size_t offset, size_t bytes);

  std::shared_ptr<std::byte> start_;
  size_t size_;
  std::mutex mutex_;
  std::map<size_t, size_t> gaps_;  // From offset to end. No two touch.
};

}  // namespace cuelight
