#include "cuelight/actors/memory/packed_weights.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

// Weights share chunks so that small ones get huge pages too. Chunks start small, so a small model stays
// small. What is left over in them is never touched, and so takes no memory.
constexpr size_t kFirstChunkBytes = size_t{256} << 10;
constexpr size_t kLargestChunkBytes = size_t{32} << 20;

}  // namespace

PackedWeightSpace::PackedWeightSpace(std::optional<Backing> backing) : backing_(std::move(backing)) {
  if (backing_ && !backing_->block.empty()) block_ = BlockAllocator::in_block(backing_->block);
}

Result<std::shared_ptr<const std::byte>> PackedWeightSpace::place(size_t bytes, const Fill& fill) {
  bytes = aligned_size(std::max<size_t>(bytes, 1));
  const std::lock_guard lock(packing_mutex_);
  struct Placed {
    std::shared_ptr<PackedWeightSpace> space;
    size_t bytes = 0;
    std::shared_ptr<std::byte> memory;
    ~Placed() {
      memory.reset();
      if (space) std::ignore = space->count(-static_cast<ptrdiff_t>(bytes), 0);  // A claim can always shrink.
    }
  };
  const auto placed = std::make_shared<Placed>();
  CUELIGHT_TRY(count(bytes, 0));
  placed->space = shared_from_this();
  placed->bytes = bytes;
  if (!backing_) return std::shared_ptr<const std::byte>(placed, reinterpret_cast<std::byte*>(placed.get()));

  CUELIGHT_ASSIGN(std::shared_ptr<std::byte> memory, take(bytes));
  if (!block_) memory = counted(std::move(memory), bytes, backing_->shared.usage());
  placed->memory = counted(std::move(memory), bytes, backing_->usage);
  fill(placed->memory.get());
  return std::shared_ptr<const std::byte>(placed, placed->memory.get());
}

Result<std::shared_ptr<std::byte>> PackedWeightSpace::take(size_t bytes) {
  if (block_) {
    if (auto piece = block_->take(bytes)) return piece;
    return unavailable("the weight memory of {} is too small", size_text(backing_->block.size()));
  }
  // An allocator may commit all that it is asked for, so it is asked for no more than is needed.
  return backing_->shared.has_allocator() ? backing_->shared.allocate(bytes) : take_from_chunks(bytes);
}

Result<std::shared_ptr<std::byte>> PackedWeightSpace::take_from_chunks(size_t bytes) {
  std::erase_if(chunks_, [](const std::weak_ptr<BlockAllocator>& chunk) { return chunk.expired(); });
  size_t held = 0;
  for (const std::weak_ptr<BlockAllocator>& weak : chunks_) {
    const std::shared_ptr<BlockAllocator> chunk = weak.lock();
    if (!chunk) continue;
    if (auto piece = chunk->take(bytes)) return piece;
    held += chunk->size();
  }
  const size_t size = std::max(bytes, std::clamp(4 * held, kFirstChunkBytes, kLargestChunkBytes));
  CUELIGHT_ASSIGN(std::shared_ptr<std::byte> memory, backing_->shared.allocate(size));
  const auto chunk = std::make_shared<BlockAllocator>(std::move(memory), size);
  chunks_.push_back(chunk);
  return chunk->take(bytes);
}

Status PackedWeightSpace::count(ptrdiff_t more_packed, ptrdiff_t more_plain) {
  const std::lock_guard lock(counting_mutex_);
  const size_t packed = packed_bytes_ + more_packed;
  const size_t plain = plain_bytes_ + more_plain;
  if (backing_) {
    const size_t bytes = std::max(backing_->least_claim, plain + (block_ ? 0 : packed));
    CUELIGHT_TRY(backing_->shared.resize_claim(*backing_->claim, bytes));
  }
  packed_bytes_ = packed;
  plain_bytes_ = plain;
  return {};
}

// Only from within a fill, so `backing_` is there and stays.
void PackedWeightSpace::release_plain(std::span<const std::byte> plain) {
  for (const auto& file : backing_->files) file->release_pages(plain);
}

void PackedWeightSpace::close() {
  const std::scoped_lock locks(packing_mutex_, counting_mutex_);
  backing_.reset();
}

}  // namespace cuelight
