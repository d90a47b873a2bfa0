#pragma once

#include "cuelight/actors/memory/packed_weights.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// One model's share of its device's memory, and the blocks that its caller gave it. Safe from any thread.
class ModelMemory {
 public:
  // With `packs`, its weights count against the cap from now on. Without, its binders only measure, and their
  // schedules may not run.
  static Result<std::shared_ptr<ModelMemory>> create(DeviceMemory& shared, Device& device, const Plan& plan,
                                                     const ModelOptions& options, bool packs);
  ModelMemory(DeviceMemory& shared, Device& device, DeviceMemory::Claim weights, const Plan& plan,
              const ModelOptions& options, bool packs);

  // Once, for what `prepare` builds from the nodes' attributes on this thread. All that it draws from its
  // budget counts as weights until the model is released.
  Status count_tables(const std::function<Status()>& prepare);

  // Again after the device has restarted. No schedule of an earlier binder runs any more then.
  std::unique_ptr<Binder> make_binder();
  // In a forked child, before that: its binders take the weights that the parent had packed.
  void inherit(const ModelMemory& parents);
  // As DeviceMemory's.
  Status await_free_memory(const MemoryAccount* own, bool can_wait) const {
    return packs_ ? shared_.await_free_memory(own, can_wait) : Status();
  }
  Status reserve_arena(size_t bytes) const;
  // Keeps later models from taking the memory for such a run, if it fits now.
  void reserve_if_it_fits(RunNeed need) const;
  Result<std::optional<Arena>> take(const RunNeed& need, const ActorRef& model, RunId run);
  void give_back(Arena arena, size_t other_bytes);
  void drop_idle_arenas() { shared_.drop_idle_arenas(); }
  size_t cap() const { return shared_.cap(); }

  // Its packed weights, and the arenas of its runs in flight.
  MemoryUse use() const { return usage_->read(); }
  // Of the schedules that it has.
  size_t packed_bytes() const;
  // Null once it is released.
  const DeviceMemory::Share* share() const { return weights_.get(); }
  // The model has been unloaded.
  void release();

 private:
  Result<std::optional<Arena>> take_from_block(RunNeed need, const ActorRef& model, RunId run);

  DeviceMemory& shared_;
  Device& device_;
  DeviceMemory::Claim weights_;
  DeviceMemory::Claim tables_;
  std::vector<std::shared_ptr<const MappedFile>> weight_files_;
  size_t estimate_;
  bool packs_;
  std::span<std::byte> weight_block_;
  size_t work_block_bytes_;
  std::shared_ptr<BlockAllocator> work_block_;  // Null unless the caller gave one.
  std::shared_ptr<UsageCounter> usage_ = std::make_shared<UsageCounter>();
  mutable std::mutex space_mutex_;
  std::shared_ptr<PackedWeightSpace> space_;  // The latest binder's.
  std::weak_ptr<Binder> binder_;              // The latest one, or else the one that a fork has left.
  std::weak_ptr<Binder> parents_binder_;
  std::mutex waiting_mutex_;
  WaitingRuns waiting_;  // For space in the work block.
};

}  // namespace cuelight
