#pragma once

#include "cuelight/devices/device.h"
#include "cuelight/runtime/compiler/half_precision.h"
#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "support/compiling.h"
#include "support/tensors.h"

namespace cuelight::test {

// A tensor on its way, and whether its data counts as known ahead of the run.
struct Carried {
  std::optional<Tensor> tensor;
  bool is_known = false;
};

inline std::vector<Carried> carried_inputs(const Graph& graph, const Feeds& feeds) {
  const std::vector<bool> shape_inputs = find_shape_inputs(graph);
  std::vector<Carried> inputs;
  for (size_t port = 0; port < feeds.size(); ++port) inputs.push_back({feeds[port], shape_inputs[port]});
  return inputs;
}

// On one stream, in the calling thread.
inline std::vector<Carried> run_plan(Device& device, Plan plan, const std::vector<Carried>& inputs) {
  plan.options.schedule.streams = 1;
  Feeds feeds;
  std::vector<bool> is_known = find_shape_inputs(*plan.graph);
  for (size_t port = 0; port < inputs.size(); ++port) {
    feeds.push_back(inputs[port].tensor);
    if (inputs[port].is_known) is_known[port] = true;
  }
  const Program program = must(make_program(plan, must(signature_of(feeds, is_known)), device.target()));
  const std::unique_ptr<Binder> binder = device.make_binder(nullptr);
  const std::unique_ptr<BoundProgram> kernels = must(binder->bind(program));
  Schedule schedule = must(schedule_program(plan, program, device.target(), {kernels->widths()}));
  const Arena arena = must(device.allocate(schedule.placement.arena_bytes));
  const auto bound = std::move(*kernels).place(std::move(schedule));

  std::vector<Tensor> tensors;
  std::vector<Carried> outputs;
  for (const SlotId slot : program.outputs) {
    tensors.push_back(must(Tensor::allocate(program.type_of(slot))));
    outputs.push_back({tensors.back(), program.facts[program.slots[slot].value].data.has_value()});
  }
  const std::unique_ptr<DeviceRun> run = bound->begin_run({arena, feeds, tensors});
  const Wiring& wiring = bound->schedule().wiring;
  for (const LaunchId launch : wiring.launches.ids())
    must(run->execute(launch, 0, wiring.launches[launch].steps.size()));
  return outputs;
}

// The plan as a worker has it.
inline Plan after_a_link(const Plan& sent, const Target& target) {
  Plan plan = must(read_skeleton(must(encode_skeleton(sent))));
  Graph graph = *plan.graph;
  must(widen_weights(graph, target, Rounding::kAtOutputs));
  plan.graph = std::make_shared<Graph>(std::move(graph));
  return plan;
}

// Does by hand what a cluster does.
inline std::vector<Carried> run_parts(Device& device, const Partition& cut,
                                      const std::vector<Carried>& inputs) {
  std::vector<std::vector<Carried>> outputs;
  const auto collect = [&](uint32_t part) {
    std::vector<Carried> tensors;
    for (const auto& [from, to] : cut.crossings) {
      if (to.part != part) continue;
      tensors.resize(std::max<size_t>(tensors.size(), to.port + 1));
      tensors[to.port] = (from.part == Terminal::kCaller ? inputs : outputs.at(from.part)).at(from.port);
    }
    return tensors;
  };
  for (uint32_t part = 0; part < cut.parts.size(); ++part)
    outputs.push_back(run_plan(device, after_a_link(cut.parts[part].plan, device.target()), collect(part)));
  return collect(Terminal::kCaller);
}

inline bool same_carried_bits(const std::vector<Carried>& some, const std::vector<Carried>& others) {
  return std::ranges::equal(some, others, [](const Carried& one, const Carried& other) {
    return same_bits(one.tensor.value(), other.tensor.value());
  });
}

}  // namespace cuelight::test
