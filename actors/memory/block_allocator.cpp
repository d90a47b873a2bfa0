#include "cuelight/actors/memory/block_allocator.h"

namespace cuelight {

std::shared_ptr<BlockAllocator> BlockAllocator::in_block(std::span<std::byte> block) {
  if (block.size() < kTensorAlignment) return std::make_shared<BlockAllocator>(nullptr, 0);
  std::byte* start = block.data() + -reinterpret_cast<uintptr_t>(block.data()) % kTensorAlignment;
  return std::make_shared<BlockAllocator>(std::shared_ptr<std::byte>(start, [](std::byte*) {}),
                                          block.size() - (kTensorAlignment - 1));
}

BlockAllocator::BlockAllocator(std::shared_ptr<std::byte> start, size_t bytes)
    : start_(std::move(start)), size_(bytes - bytes % kTensorAlignment), gaps_{{0, size_}} {}

std::shared_ptr<std::byte> BlockAllocator::take(size_t bytes) {
  bytes = aligned_size(std::max<size_t>(bytes, 1));
  std::unique_lock lock(mutex_);
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& it) { return it.second - it.first >= bytes; });
  if (gap == gaps_.end()) return nullptr;
  const auto [offset, end] = *gap;
  if (offset + bytes < end) gaps_.emplace(offset + bytes, end);
  gaps_.erase(gap);
  lock.unlock();
  return {start_.get() + offset,
          [allocator = shared_from_this(), offset = offset, bytes](std::byte*) mutable {
            // A weak pointer to the piece keeps this deleter.
            std::exchange(allocator, nullptr)->give_back(offset, bytes);
          }};
}

void BlockAllocator::give_back(size_t offset, size_t bytes) {
  const std::lock_guard lock(mutex_);
  size_t end = offset + bytes;
  if (const auto after = gaps_.extract(end)) end = after.mapped();
  const auto next = gaps_.lower_bound(offset);
  if (next != gaps_.begin() && std::prev(next)->second == offset) offset = std::prev(next)->first;
  gaps_[offset] = end;
}

}  // namespace cuelight
