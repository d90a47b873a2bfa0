#pragma once

#include "cuelight/actors/memory.h"

namespace cuelight {

// One model's share of its device's memory. Safe from any thread.
class ModelMemory {
 public:
  // With `claims`, its weights count against the cap from now on.
  static Result<std::shared_ptr<ModelMemory>> create(Memory& shared, Device& device, const Graph& graph,
                                                     bool claims);
  ModelMemory(Memory& shared, Device& device, Memory::Claim weights)
      : shared_(shared), device_(device), weights_(std::move(weights)) {}

  // Again after the device has restarted. No schedule of an earlier binder runs any more then.
  std::unique_ptr<Binder> make_binder() { return device_.make_binder(nullptr); }
  // As Memory's.
  Result<std::optional<Arena>> take_arena(size_t bytes, const ActorRef& model, RunId run) {
    return shared_.take_arena(*weights_, bytes, model, run);
  }
  void give_back(Arena arena) { shared_.give_back(std::move(arena)); }
  void drop_idle_arenas() { shared_.drop_idle_arenas(); }

  // Null once it is released.
  const Memory::Share* share() const { return weights_.get(); }
  // The model has been unloaded.
  void release() { weights_.reset(); }

 private:
  Memory& shared_;
  Device& device_;
  Memory::Claim weights_;
};

}  // namespace cuelight
