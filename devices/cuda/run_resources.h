#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "cuelight/devices/cuda/gpu.h"

namespace cuelight::cuda {

// What one run has to itself, beside its arena. All of it is slow to make, so runs hand it on.
struct RunResources {
  std::vector<std::unique_ptr<GpuQueue>> queues;
  std::vector<std::unique_ptr<GpuEvent>> events;
  Gpu::Memory pinned;
  size_t pinned_bytes = 0;
  uint64_t id = 0;  // New with each pinned block, as graphs hold its address.
};

class RunResourcePool : public std::enable_shared_from_this<RunResourcePool> {
 public:
  struct Need {
    size_t queues = 0, events = 0, pinned_bytes = 0;
  };

  explicit RunResourcePool(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  // Its queues must have finished when it is dropped.
  Result<std::shared_ptr<RunResources>> take(const Need& need);
  // After a failure their queues may be in any state. Those that runs still hold are not handed on either.
  void forget_all();

 private:
  Status grow(RunResources& resources, const Need& need);

  std::shared_ptr<Gpu> gpu_;
  std::mutex mutex_;
  std::vector<RunResources> free_;  // The last is the likeliest to have graphs.
  std::atomic<uint64_t> last_id_ = 0;
  uint64_t last_forgotten_ = 0;
};

}  // namespace cuelight::cuda
