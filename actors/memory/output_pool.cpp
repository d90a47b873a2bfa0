#include "cuelight/actors/memory/output_pool.h"

#include <bit>

#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

constexpr size_t kLeastPooledBytes = size_t{32} << 10;  // malloc keeps a few of this size by itself.
constexpr size_t kMostIdleBytes = size_t{128} << 20;
constexpr size_t kMostIdleBlocks = 256;  // Two for each layer of a large model, and still quick to search.

// One of four sizes in each octave, so that a tensor which grows a little finds its last block.
int64_t block_size_for(size_t bytes) {
  return static_cast<int64_t>(bytes + -bytes % (std::bit_floor(bytes) / 4));
}

}  // namespace

// Idle blocks do not count against the cap, and each model has its own, so they get little of it.
OutputPool::OutputPool(size_t memory_cap) : most_idle_bytes_(std::min(kMostIdleBytes, memory_cap / 64)) {}

Result<Tensor> OutputPool::allocate(const TensorType& type) {
  if (type.byte_size() < kLeastPooledBytes || type.byte_size() > most_idle_bytes_)
    return Tensor::allocate(type);
  const int64_t size = block_size_for(type.byte_size());
  const ForkGuard guard;  // A child may free the outputs that it inherits.
  const std::lock_guard lock(mutex_);
  Tensor block;
  if (const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), size, &Tensor::size);
      found != idle_.rend()) {
    block = std::move(*found);
    idle_.erase(std::next(found).base());
    idle_bytes_ -= size;
  } else {
    CUELIGHT_ASSIGN(block, Tensor::allocate({DType::kUint8, {size}}));
  }
  used_bytes_ += size;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);

  struct PooledBlock {
    std::weak_ptr<OutputPool> pool;
    Tensor block;
    ~PooledBlock() {
      if (const auto owner = pool.lock()) owner->give_back(std::move(block));
    }
  };
  const auto pooled = std::make_shared<PooledBlock>();
  pooled->pool = weak_from_this();
  pooled->block = std::move(block);
  return Tensor(type, pooled->block.data(), pooled);
}

// It holds no more than its callers once did.
void OutputPool::give_back(Tensor block) {
  const ForkGuard guard;
  const std::lock_guard lock(mutex_);
  used_bytes_ -= block.size();
  idle_bytes_ += block.size();
  idle_.push_back(std::move(block));
  for (; idle_bytes_ > std::min(peak_bytes_, most_idle_bytes_) || idle_.size() > kMostIdleBlocks;
       idle_.pop_front())
    idle_bytes_ -= idle_.front().size();
}

}  // namespace cuelight
