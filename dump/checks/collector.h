#pragma once

#include "cuelight/dump/subscriber.h"

namespace cuelight {

// Keeps tensors in memory, where a dump would write them.
class Collector : public Subscriber {
 public:
  // For each run, each tensor once, in the model's order. Call it after a detach.
  virtual std::vector<std::vector<NamedTensor>> runs() const = 0;
};

// Of these tensors and of these nodes' outputs, as a dump's `layer` selects them. None is every node.
std::shared_ptr<Collector> make_collector(std::vector<std::string> names);

}  // namespace cuelight
