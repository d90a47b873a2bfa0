#pragma once

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/part_info.h"
#include "cuelight/runtime/plan/plan.h"

// Cuts a model into parts that give, run in turn, the bits of the whole for every input shape. For that, a
// tensor whose data its sender's program knew ahead of the run must count as known for its receiver too.

namespace cuelight {

// What a part can be put on.
struct Host {
  std::string name;
  int cores = 1;
  size_t room_bytes = SIZE_MAX;  // For weights and arenas.
  std::string device = "cpu";
  std::string instruction_set;
};

// An input or output of a part, or of the model.
struct Terminal {
  static constexpr uint32_t kCaller = UINT32_MAX;

  uint32_t part = kCaller;
  uint32_t port = 0;
};

// Each input of a part, and each output of the model, is the end of exactly one. It leads from an input of
// the model to a part, from a part to a later one, or from a part to an output of the model.
struct Crossing {
  Terminal from;
  Terminal to;
};

struct Part {
  size_t host = 0;
  // With only its own weights, and the schedule options that concern its nodes. An input of the model keeps
  // its port and its default. Any other input leaves its type and rank open.
  Plan plan;
  Table<NodeId, NodeId> whole_nodes;     // What its ids are in the whole graph.
  Table<ValueId, ValueId> whole_values;  // Likewise.
  PartInfo info;
};

struct Partition {
  std::vector<Part> parts;
  std::vector<Crossing> crossings;

  // Then each part has the whole graph, and all run at once: see shards/shard_model.h.
  bool is_sharded() const { return parts.front().plan.options.shard.has_value(); }
};

// One part for each host, or as many as the graph has places to cut. It balances the computing and the bytes
// that cross, within each host's memory; where nothing fits, the error says how much is needed. Open sizes
// are assumed, so the cut depends on the plan and the hosts alone. The parts' `info` is for `measured`, if
// given.
Result<Partition> partition(const Plan& plan, std::span<const Host> hosts, const Target& target,
                            const Signature* measured = nullptr);

// What a device keeps in memory of the graph's weights: the widened form where there is one.
size_t resident_weight_bytes(const Graph& graph);

}  // namespace cuelight
