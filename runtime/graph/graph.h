#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuelight/runtime/graph/attributes.h"
#include "cuelight/runtime/graph/ids.h"
#include "cuelight/runtime/graph/port.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// One ONNX tensor. It is a model input, a constant, or the output of exactly one node.
struct Value {
  std::string name;
  std::optional<Tensor> constant;  // For a model input, its default.
  std::optional<Tensor> widened;   // A 16-bit float constant as float32, made at load and in no plan file.
};

struct Node {
  std::string name;              // Never empty: import names the nodes that have no name.
  std::string op;                // "Conv"; outside ONNX's default domain, "com.microsoft.Attention".
  int opset = 0;                 // The model's version of the operator's domain.
  std::vector<ValueId> inputs;   // kNoValue where an optional one is omitted.
  std::vector<ValueId> outputs;  // Likewise.
  Attributes attributes;
};

struct GraphPort {
  ValueId value = kNoValue;
  Port port;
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
