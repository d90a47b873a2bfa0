#pragma once

#include "cuelight/devices/cpu/cores.h"
#include "cuelight/devices/cuda/run_resources.h"
#include "cuelight/devices/cuda/step_batch.h"

namespace cuelight::cuda {

// What a device's schedules and runs share. It outlives them.
struct GpuContext {
  std::string name;
  std::shared_ptr<Gpu> gpu;
  std::shared_ptr<RunResourcePool> resource_pool;
  std::unique_ptr<cpu::Cores> cores;
};

// A step with its kernels made, for the GPU or else for the CPU.
using UnplacedStep = std::variant<GpuWork, cpu::Kernel>;

class GpuSchedule final : public BoundSchedule {
 public:
  // Whether the steps of each side read or write a buffer.
  struct Sides {
    bool gpu = false, cpu = false;
  };

  GpuSchedule(Schedule schedule, Table<StepId, UnplacedStep> unplaced, const GpuContext& context);

  size_t arena_bytes() const override { return arena_bytes_; }
  std::string device_of(StepId step) const override { return steps[step].on_cpu ? "cpu" : context.name; }
  std::unique_ptr<DeviceRun> begin_run(RunOperands operands) const override;

  const GpuContext& context;
  Table<BufferId, uint64_t> offsets;  // Of all but the constants.
  Table<BufferId, Sides> sides;
  std::vector<BufferId> inputs;
  Table<StepId, BoundStep> steps;
  std::deque<std::deque<StepBatch>> batches;  // By launch.
  size_t pinned_bytes = 0;

 private:
  void lay_out(const Table<StepId, UnplacedStep>& unplaced);
  BoundStep place_on_gpu(StepId id, GpuWork work) const;
  BoundStep place_on_cpu(StepId id, cpu::Kernel kernel) const;

  size_t first_scratch_ = 0, scratch_bytes_ = 0, arena_bytes_ = 0;
};

}  // namespace cuelight::cuda
