#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/model/request.h"

namespace cuelight {

// All but its name belongs to whoever holds a ticket for it.
struct StateTensor::State {
  // Fetches `remote_value` into `value`. Calls `done`, on any thread, once it has come or the wait has ended.
  // `on_cancel` must last until then.
  void fetch(RunId run, const RunSettings& settings, Instant deadline, StopCallback& on_cancel,
             std::function<void(Status)> done);
  void set(Tensor tensor);

  std::shared_ptr<Runtime::State> runtime;
  std::string name;
  uint64_t resource = 0;
  Tensor initial;
  Tensor value;
  std::shared_ptr<RemoteValue> remote_value;  // If set, it stands for `value`.
};

}  // namespace cuelight
