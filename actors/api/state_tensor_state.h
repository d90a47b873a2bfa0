#pragma once

#include "cuelight/actors/api/runtime_state.h"

namespace cuelight {

class RemoteValue;
struct FetchWait;

// All but its name belongs to whoever has the turn at it.
struct StateTensor::State {
  // Calls `done`, on any thread, once `value` is up to date or `wait` has ended.
  void bring_home(std::function<void(Status)> done, std::shared_ptr<FetchWait> wait = nullptr);
  void set(Tensor tensor);

  std::shared_ptr<Runtime::State> runtime;
  std::string name;
  uint64_t line = 0;
  Tensor initial;
  Tensor value;
  std::shared_ptr<RemoteValue> remote_value;  // If set, it stands for `value`.
};

}  // namespace cuelight
