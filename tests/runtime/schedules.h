#pragma once

#include "cuelight/runtime/compiler/compile.h"
#include "support/compiling.h"
#include "support/graph_builder.h"

namespace cuelight::test {

// A device that cannot fold, for graphs that need no folding.
inline Target target_with(int cores) {
  return {.cores = cores,
          .multiply_adds_per_nanosecond = 50,
          .bytes_per_nanosecond = 20,
          .nanoseconds_per_step = 20,
          .nanoseconds_per_event = 10000,
          .evaluate = [](const NodeFacts&, const Types&) -> Result<std::vector<Tensor>> {
            return invalid("no kernels");
          }};
}

// For a graph whose inputs have fixed shapes, on a device where a step can use a core for each 16,384
// elements.
inline Result<Schedule> schedule_of(const Plan& plan, int cores = 2, ScheduleLimits limits = {}) {
  const std::vector<bool> shape_inputs = find_shape_inputs(*plan.graph);
  const Signature signature =
      must(signature_of(fixed_feeds(*plan.graph, shape_inputs).value(), shape_inputs));
  CUELIGHT_ASSIGN(Program program, make_program(plan, signature, target_with(cores)));
  for (const Step& step : program.steps)
    limits.widths.add((program.type_of(step.outputs[0]).size() + 16383) / 16384);
  return schedule_program(plan, std::move(program), target_with(cores), limits);
}

}  // namespace cuelight::test
