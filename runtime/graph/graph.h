#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuelight/runtime/graph/attributes.h"
#include "cuelight/runtime/graph/ids.h"
#include "cuelight/runtime/graph/port.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// How the shards of a model divide an axis: shard i has the indices from bounds[i] up to bounds[i + 1].
using Bounds = std::vector<int64_t>;

// A weight of which this shard holds only its own range of one axis, which may be all or nothing.
struct WeightShare {
  int64_t axis = 0;
  int64_t whole_size = 0;
};

// Who computes a node of a sharded model. With neither field, every shard computes all of it.
struct NodeShares {
  Bounds bounds;  // Of a product's columns, a convolution's filters or an attention's heads.
  std::optional<uint32_t> owner;
  bool divides_weights = false;  // Its weights are shares.

  bool operator==(const NodeShares&) const = default;
};

// One ONNX tensor. It is a model input, a constant, an input of a body, or the output of exactly one node.
struct Value {
  std::string name;
  std::optional<Tensor> constant;    // For a model input, its default.
  std::optional<Tensor> widened;     // A 16-bit float constant as float32, made at load and in no plan file.
  bool decides_shape = false;        // Schedules depend on its data. Set by assign_stages().
  std::optional<WeightShare> share;  // In no plan file.

  // Of a constant.
  TensorType whole_type() const;
};

// Names a subgraph within its model.
enum class BodyId : uint32_t {};
constexpr BodyId kMainGraph{0};

// A subgraph of an If, Loop, Scan or SequenceMap. Its nodes and values stand among the model's, so that an
// id means the same to every pass and subscriber.
struct Body {
  BodyId id = kMainGraph;
  std::string name;  // Of the attribute: "then_branch".
  // Values that no node writes. For a body that repeats, the first counts the iterations.
  std::vector<ValueId> inputs;
  std::vector<Port> outputs;  // As declared. They give the types of what a loop stacks in no iteration.
};

struct OpRule;

struct Node {
  std::string name;              // Never empty: import names the nodes that have no name.
  std::string op;                // "Conv"; outside ONNX's default domain, "com.microsoft.Attention".
  int opset = 0;                 // The model's version of the operator's domain.
  std::vector<ValueId> inputs;   // kNoValue where an optional one is omitted.
  std::vector<ValueId> outputs;  // Likewise.
  Attributes attributes;
  // Their outputs follow the node's own inputs in `inputs`, so it comes after their nodes.
  std::vector<Body> bodies;
  BodyId within = kMainGraph;
  uint32_t stage = 1;  // Within that graph: see assign_stages().
  // Of a custom operator, from the registry of the runtime that read the node. It is in no plan file.
  std::shared_ptr<const OpRule> custom_rule;
  NodeShares shares;  // In no plan file.
  std::string scope;  // That its metadata marks it with. A plan keeps that among its options.

  // Without its bodies' outputs.
  std::span<const ValueId> own_inputs() const;
  std::span<const ValueId> outputs_of(const Body& body) const;
};

struct GraphPort {
  ValueId value = kNoValue;
  Port port;
  bool is_internal = false;  // It passes, unrounded, between stages or parts.
};

struct Graph {
  std::string name;
  Table<ValueId, Value> values;
  Table<NodeId, Node> nodes;  // In topological order.
  std::vector<GraphPort> inputs;
  std::vector<GraphPort> outputs;
  std::vector<std::string> data_files;  // The paths that import read external data from.
  std::map<std::string, std::string> metadata;
};

// "node 'conv1' (Conv)", as every message to a user names it.
std::string describe(const Node& node);

}  // namespace cuelight
