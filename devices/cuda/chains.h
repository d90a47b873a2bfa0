#pragma once

#include "cuelight/devices/cuda/bound_step.h"

namespace cuelight::cuda {

// Elementwise steps in a row, as one kernel.
struct ChainedSteps {
  size_t first = 0, count = 0;  // Among the steps that were searched.
  BoundStep::Item item;
};

class ChainFinder {
 public:
  ChainFinder(const Program& program, const Table<StepId, BoundStep>& steps);

  // In their order. Nothing may wait for, or look at, any of `ids` but the last.
  std::vector<ChainedSteps> find(std::span<const StepId> ids) const;

 private:
  bool keeps_its_results(std::span<const StepId> ids) const;

  const Program& program_;
  const Table<StepId, BoundStep>& steps_;
  Table<BufferId, size_t> reads_;
};

}  // namespace cuelight::cuda
