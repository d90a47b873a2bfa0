#pragma once

#include <filesystem>

#include "cuelight/runtime/plan/plan.h"
#include "cuelight/runtime/tensor/input_file.h"

// The format is laid down in messages/plan.capnp.

namespace cuelight {

// A graph that is read here runs only after OperatorRegistry::resolve().

// Whether the bytes begin as a plan does, also if they end within its magic.
bool looks_like_plan(std::span<const std::byte> bytes);
// The graph has passed check_graph, and its constants point into `file`.
Result<Plan> read_plan(const Snapshot& file);
// Likewise. A trace may hold one worker's part of a model, so the inputs' types may be open.
Result<Plan> read_traced_plan(const Snapshot& file);
// From a file's bytes. Its constants point into them, or into a copy if they are misaligned.
Result<Plan> read_plan_in_memory(Tensor bytes);

// A plan file's bytes, as pieces to be written end to end. The weights among them are the graph's own.
struct EncodedPlan {
  std::vector<std::span<const std::byte>> pieces;
  std::shared_ptr<const void> owner;  // Of the other pieces.
};
EncodedPlan encode_plan(const Plan& plan);
// Refuses a file that holds something other than a plan, as write_plan does.
Status check_plan_destination(const std::filesystem::path& path);
Status write_plan(const std::filesystem::path& path, const Plan& plan);

// A plan as it crosses a link: one flat Plan message, in which a tensor's offset is its place in `weights`.
struct PlanSkeleton {
  Tensor message;  // Of uint8.
  std::vector<Tensor> weights;
};
Result<PlanSkeleton> encode_skeleton(const Plan& plan);
// Only the weights' bytes count, not their types. The graph has passed check_graph.
Result<Plan> read_skeleton(const PlanSkeleton& skeleton);

// What a caller needs of a model that runs elsewhere: a skeleton's message with only the ports, the gears and
// the metadata. As it is read, its graph has no nodes, and the inputs' defaults have no data.
Result<Tensor> encode_interface(const Plan& plan);
Result<Plan> read_interface(const Tensor& message);
// Whether the runs that suit `before` suit `now`. The error names what differs.
Status check_same_ports(const Plan& before, const Plan& now);

}  // namespace cuelight
