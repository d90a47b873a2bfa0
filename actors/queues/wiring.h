#pragma once

#include "cuelight/actors/queue.h"

namespace cuelight {

// A binding's queues, matched to its model's ports.
struct QueueWiring {
  struct Output {
    size_t port = 0;  // Among ModelInfo's.
    Queue queue;
  };

  std::vector<QueuePort> inputs;  // All have names.
  std::vector<Output> outputs;
};

Result<QueueWiring> wire_queues(const ModelInfo& model, const std::vector<QueuePort>& inputs,
                                const std::vector<QueuePort>& outputs);

}  // namespace cuelight
