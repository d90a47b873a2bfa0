#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/schedule.h"
#include "cuelight/runtime/plan/schedule_info.h"
#include "cuelight/runtime/tensor/cache_rows.h"

// What a device must do. tests/devices/conformance_test.cpp holds every device to it. All calls are safe from
// any thread.

namespace cuelight {

// Memory on the device, for one run at a time.
struct Arena {
  std::shared_ptr<std::byte> memory;
  size_t bytes = 0;
  uint64_t generation = 0;  // The device's, when it was allocated.
};

// Set once the step that notifies the event has ended.
using EventFlag = std::atomic<bool>;

// A run's tensors, while one of its streams is between two steps.
class StepMemory {
 public:
  // A copy in host memory and ONNX's layout.
  virtual Result<Tensor> read(SlotId slot) const = 0;
  // Judged in the type of the ONNX tensor that the slot holds or stands for.
  virtual bool has_non_finite(SlotId slot) const = 0;

 protected:
  ~StepMemory() = default;
};

// The one hook through which runs are watched. It is called on the thread that leads the launch, also
// inside a super kernel, and for several streams at once.
class StepObserver {
 public:
  virtual ~StepObserver() = default;

  virtual void step_begins(StepId step) = 0;
  // Its operands are intact, and no step that waits for it has begun. Not called for a step that was stopped.
  virtual void step_ended(StepId step, const StepMemory& memory, const Status& status) = 0;
};

// The other shards of a model, for one run.
class Peers {
 public:
  virtual Status send(const SendForm& form, std::span<const std::byte> share) = 0;
  // Spins briefly. Whether receive() can be called.
  virtual bool await(const ReceiveForm& form) = 0;
  // Writes their shares into the whole tensor.
  virtual Status receive(const ReceiveForm& form, std::byte* whole) = 0;

 protected:
  ~Peers() = default;
};

// What one run computes on. All that it points to must outlive the run's launches.
struct RunOperands {
  const Arena& arena;
  const Feeds& inputs;  // Of the schedule's types. Like the outputs, in host memory or from allocate_own().
  std::span<Tensor> outputs;
  std::span<EventFlag* const> events;  // By EventId, and all clear.
  // Called in the middle of a launch, for an event that has fired and that some stream waits for by message.
  std::function<void(EventId)> announce;
  StepObserver* observer = nullptr;
  Peers* peers = nullptr;  // Only the CPU runs shards.
};

// One run's work on one device.
class DeviceRun {
 public:
  virtual ~DeviceRun() = default;

  // Runs a launch's steps from `begin` up to `end`, with the calling thread as one of its cores. It keeps
  // the cores while a step waits for an event. The launches that a device runs at one time may not take more
  // cores than it has. A failed step is named in the error.
  virtual Status execute(LaunchId launch, size_t begin, size_t end) = 0;
  // Set if execute() returned early, before this step of the launch, which waits for another shard.
  virtual std::optional<size_t> suspended_at() const { return std::nullopt; }
  // Makes launches end soon, now and from now on, with a kCancelled that says what they were doing.
  virtual void stop() = 0;
};

// A schedule that is ready to run. It serves any number of runs at once, and outlives them.
class BoundSchedule {
 public:
  explicit BoundSchedule(Schedule schedule) : schedule_(std::move(schedule)) {}
  virtual ~BoundSchedule() = default;

  const Schedule& schedule() const { return schedule_; }
  // With all else that the device keeps there.
  virtual size_t arena_bytes() const { return schedule_.placement.arena_bytes; }
  // What the host's threads take for a run at most, beyond the scratch memory that they keep.
  virtual size_t scratch_bytes() const { return 0; }
  // Its device's name, or "cpu" for a step that the device has no kernel for.
  virtual std::string device_of(StepId step) const = 0;
  // Made at first need.
  const std::shared_ptr<const ScheduleInfo>& info() const;
  virtual std::unique_ptr<DeviceRun> begin_run(RunOperands operands) const = 0;

  uint64_t generation = 0;  // The device's, when its binder was made.

 private:
  Schedule schedule_;
  mutable std::once_flag info_made_;
  mutable std::shared_ptr<const ScheduleInfo> info_;
};

// A program with its kernels made and its weights packed.
class BoundProgram {
 public:
  virtual ~BoundProgram() = default;

  // How many cores each step could keep busy.
  virtual Table<StepId, int64_t> widths() const = 0;
  virtual std::shared_ptr<BoundSchedule> place(Schedule schedule) && = 0;
};

// Where a binder puts packed weights, and whom it tells of the plain ones that it reads.
class WeightSpace {
 public:
  using Fill = std::function<void(std::byte*)>;

  virtual ~WeightSpace() = default;
  // Aligned memory, which it has `fill` write. A space that only measures does not call that, and what it
  // gives may not be read.
  virtual Result<std::shared_ptr<const std::byte>> place(size_t bytes, const Fill& fill) = 0;
  // Once for each of the graph's weights that some kernel reads where it is.
  virtual Status count_plain(size_t bytes) = 0;
  // From within a fill: these bytes of a constant have just been packed, and may never be read again.
  virtual void release_plain(std::span<const std::byte> plain) = 0;
};

// Binds the programs of one graph and its stages, which share one copy of its packed weights.
class Binder {
 public:
  virtual ~Binder() = default;
  virtual Result<std::unique_ptr<BoundProgram>> bind(const Program& program) = 0;
  // In a forked child, before any bind(): takes what it can of the weights that its parent had packed.
  virtual void inherit(Binder& /*parents*/) {}
};

// It outlives its runs.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // Which of its kernels it uses. With the same ones, the same build gives the same bits.
  virtual std::string instruction_set() const = 0;
  virtual const Target& target() const = 0;
  virtual Result<Arena> allocate(size_t bytes) = 0;
  // For an output that only later runs read. Where the device has memory of its own, it lies there.
  virtual Result<Tensor> allocate_own(const TensorType& type) { return Tensor::allocate(type); }
  // The same tensor, or a copy of one that lies in the device's memory or has room to grow.
  virtual Result<Tensor> on_host(const Tensor& tensor) { return as_dense(tensor); }
  bool has_own_memory() const { return target().kind == DeviceKind::kGpu; }
  // All that it has for weights and arenas, and that this process may use.
  virtual size_t memory_bytes() const;
  // With no space, it packs into memory of its own.
  virtual std::unique_ptr<Binder> make_binder(std::shared_ptr<WeightSpace> space) = 0;
  // Calls `work` on one of the device's own threads, for a launch that has its cores and no caller to run it.
  virtual void start(std::function<void()> work) = 0;

  // Whether an error has left it unfit for more work.
  virtual bool has_failed() const { return false; }
  // While it runs no launch. Its earlier arenas, binders and schedules may still be freed, but not be used.
  Status restart();
  // Counts the restarts.
  uint64_t generation() const { return generation_; }

 private:
  virtual Status reset() { return {}; }

  std::atomic<uint64_t> generation_ = 0;
};

// `name` is "cpu", "cuda" or "cuda:N". With 0 cores it takes all of the host's that the process may use.
Result<std::unique_ptr<Device>> open_device(std::string_view name, int cores);

}  // namespace cuelight
