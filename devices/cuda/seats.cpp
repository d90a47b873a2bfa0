#include "cuelight/devices/cuda/seats.h"

#include <bit>

namespace cuelight::cuda {

Result<std::shared_ptr<Seat>> Seats::take(const Need& need) {
  Seat seat;
  {
    const std::lock_guard lock(mutex_);
    if (!free_.empty()) {
      seat = std::move(free_.back());
      free_.pop_back();
    }
  }
  CUELIGHT_TRY(furnish(seat, need));
  return std::shared_ptr<Seat>(new Seat(std::move(seat)), [seats = shared_from_this()](Seat* left) {
    const std::unique_ptr<Seat> owned(left);
    const std::lock_guard lock(seats->mutex_);
    if (left->id > seats->last_forgotten_) seats->free_.push_back(std::move(*left));
  });
}

void Seats::forget_all() {
  std::vector<Seat> dropped;  // Outside the lock.
  const std::lock_guard lock(mutex_);
  dropped.swap(free_);
  last_forgotten_ = last_id_;
}

Status Seats::furnish(Seat& seat, const Need& need) {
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
