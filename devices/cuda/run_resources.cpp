#include "cuelight/devices/cuda/run_resources.h"

#include <bit>

namespace cuelight::cuda {

Result<std::shared_ptr<RunResources>> RunResourcePool::take(const Need& need) {
  RunResources resources;
  {
    const std::lock_guard lock(mutex_);
    if (!free_.empty()) {
      resources = std::move(free_.back());
      free_.pop_back();
    }
  }
  CUELIGHT_TRY(grow(resources, need));
  return std::shared_ptr<RunResources>(new RunResources(std::move(resources)),
                                       [pool = shared_from_this()](RunResources* left) {
                                         const std::unique_ptr<RunResources> owned(left);
                                         const std::lock_guard lock(pool->mutex_);
                                         if (left->id > pool->last_forgotten_)
                                           pool->free_.push_back(std::move(*left));
                                       });
}

void RunResourcePool::forget_all() {
  std::vector<RunResources> dropped;  // Outside the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(free_);
  last_forgotten_ = last_id_;
}

Status RunResourcePool::grow(RunResources& resources, const Need& need) {
  while (resources.queues.size() < need.queues) {
    CUELIGHT_ASSIGN(resources.queues.emplace_back(), gpu_->make_queue());
  }
  while (resources.events.size() < need.events) {
    CUELIGHT_ASSIGN(resources.events.emplace_back(), gpu_->make_event());
  }
  if (resources.pinned_bytes >= need.pinned_bytes) return {};
  // Up to a quarter more, as a generation's tensors grow with each token.
  resources.pinned_bytes = need.pinned_bytes + std::bit_floor(need.pinned_bytes) / 4;
  resources.pinned.reset();
  resources.id = ++last_id_;
  CUELIGHT_ASSIGN(resources.pinned, gpu_->allocate_pinned(resources.pinned_bytes));
  return {};
}

}  // namespace cuelight::cuda
