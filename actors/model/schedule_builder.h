#pragma once

#include <deque>
#include <mutex>

#include "cuelight/actors/cuelight.h"
#include "cuelight/actors/memory/model_memory.h"
#include "cuelight/actors/model/fallback_warnings.h"
#include "cuelight/actors/model/request.h"
#include "cuelight/actors/system/services.h"
#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// Makes one model's schedules, outside any handler and several at once if need be.
class ScheduleBuilder : public std::enable_shared_from_this<ScheduleBuilder> {
 public:
  using Done = std::function<void(Result<SharedSchedule>)>;

  ScheduleBuilder(const PoolLimits& limits, ActorRef device, std::shared_ptr<ModelMemory> memory,
                  std::shared_ptr<FallbackWarnings> fallback_warnings, const Services& services);
  // Before any request for it. Returns its number. A model without stages has at least one.
  uint32_t add_stage(Plan plan, ResolvedOptions resolved);

  const std::shared_ptr<ModelMemory>& memory() const { return memory_; }
  size_t gear_count(uint32_t stage) const { return stage_at(stage).plan.options.gears.size(); }
  // Equal for inputs that one schedule serves.
  std::string key_of(const Request& request) const;
  // It holds nothing of the caller's, so it may outlive the run.
  struct Spec {
    uint32_t stage = 0;
    Signature signature;
    std::shared_ptr<MemoryAccount> account;  // The run's, if it has one.
    bool gathers_each_step = false;
    bool can_wait = true;  // For memory.
    StopCheck stop_check;
  };
  Result<Spec> spec_for(const Request& request) const;
  void make(RunId run, Spec spec, Done done);

 private:
  struct StagePlan {
    Plan plan;
    ResolvedOptions resolved;
    std::vector<bool> shape_inputs;
    std::once_flag first_finished;
  };
  struct Job;
  StagePlan& stage_at(uint32_t stage) const;
  std::vector<bool> known_inputs(const Request& request) const;
  std::shared_ptr<Binder> take_binder(Job& job);
  Result<Program> program_for(const Job& job, const Target& target) const;
  // Before and after the deadlock loop.
  Status prepare(Job& job);
  Result<SharedSchedule> finish(Job& job);

  mutable std::mutex stages_mutex_;
  mutable std::deque<StagePlan> stage_plans_;  // By stage. A decoder adds some while others run.
  PoolLimits limits_;
  ActorRef device_;
  const Services& services_;
  std::shared_ptr<ModelMemory> memory_;
  std::mutex binder_mutex_;
  std::shared_ptr<Binder> binder_;
  uint64_t generation_ = 0;  // The binder's.
  std::shared_ptr<FallbackWarnings> fallback_warnings_;
};

}  // namespace cuelight
