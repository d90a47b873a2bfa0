#pragma once

#include "cuelight/actors/api/runtime_state.h"

namespace cuelight {

struct StreamPool::State {
  State(std::shared_ptr<Runtime::State> owner, const PoolLimits& limits);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  std::shared_ptr<Runtime::State> runtime;
  PoolLimits limits;
  uint64_t id;
};

struct Stream::State {
  static constexpr PoolLimits kLimits{.streams = 1, .events = 0};

  State(std::shared_ptr<Runtime::State> owner, std::optional<int> priority)
      : pool(std::move(owner), kLimits), priority(priority) {}

  StreamPool::State pool;
  std::optional<int> priority;
};

}  // namespace cuelight
