#include "cuelight/devices/cuda/run_resources.h"

#include <bit>

namespace cuelight::cuda {

Result<std::shared_ptr<RunResources>> RunResourcePool::take(const Need& need) {
  RunResources seat;
  {
    const std::lock_guard lock(mutex_);
    if (!free_.empty()) {
      seat = std::move(free_.back());
      free_.pop_back();
    }
  }
  CUELIGHT_TRY(furnish(seat, need));
  return std::shared_ptr<RunResources>(new RunResources(std::move(seat)),
                                       [seats = shared_from_this()](RunResources* left) {
                                         const std::unique_ptr<RunResources> owned(left);
                                         const std::lock_guard lock(seats->mutex_);
                                         if (left->id > seats->last_forgotten_)
                                           seats->free_.push_back(std::move(*left));
                                       });
}

void RunResourcePool::forget_all() {
  std::vector<RunResources> dropped;  // Outside the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(free_);
  last_forgotten_ = last_id_;
}

Status RunResourcePool::furnish(RunResources& seat, const Need& need) {
  while (seat.queues.size() < need.queues) {
    CUELIGHT_ASSIGN(seat.queues.emplace_back(), gpu_->make_queue());
  }
  while (seat.events.size() < need.events) {
    CUELIGHT_ASSIGN(seat.events.emplace_back(), gpu_->make_event());
  }
  if (seat.pinned_bytes >= need.pinned_bytes) return {};
  // Up to a quarter more, as a generation's tensors grow with each token.
  seat.pinned_bytes = need.pinned_bytes + std::bit_floor(need.pinned_bytes) / 4;
  seat.pinned.reset();
  seat.id = ++last_id_;
  CUELIGHT_ASSIGN(seat.pinned, gpu_->allocate_pinned(seat.pinned_bytes));
  return {};
}

}  // namespace cuelight::cuda
