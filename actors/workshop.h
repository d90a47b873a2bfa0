#pragma once

#include <mutex>

#include "cuelight/actors/cuelight.h"
#include "cuelight/actors/run.h"
#include "cuelight/actors/services.h"
#include "cuelight/runtime/compiler/directives.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// Makes one model's schedules, outside any handler and several at once if need be.
class Workshop : public std::enable_shared_from_this<Workshop> {
 public:
  using Done = std::function<void(Result<SharedSchedule>)>;

  Workshop(Plan plan, Directives directives, const PoolLimits& limits, ActorRef device,
           const Services& services);

  // Equal for inputs that one schedule serves.
  std::string key_of(const Request& request) const;
  // The inputs' data is read until `done` is called.
  void order(RunId run, const Request& request, Done done);

 private:
  struct Job;
  std::vector<bool> known_inputs(const Request& request) const;
  Status draft(Job& job, const Feeds& inputs, const std::vector<bool>& known);
  Result<SharedSchedule> finish(Job& job);

  Plan plan_;
  Directives directives_;
  PoolLimits limits_;
  ActorRef device_;
  const Services& services_;
  std::vector<bool> shape_inputs_;
  std::unique_ptr<Binder> binder_;
  std::once_flag first_finished_;
};

}  // namespace cuelight
