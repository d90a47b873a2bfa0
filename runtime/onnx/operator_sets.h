#pragma once

#include <onnx/onnx_pb.h>

#include <deque>
#include <map>
#include <tuple>

#include "cuelight/runtime/custom/registry.h"
#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

constexpr std::string_view kConstantOp = "Constant";

// By domain, with "" for the default one.
using Opsets = std::map<std::string, int>;

struct LocalFunction {
  onnx::FunctionProto* proto = nullptr;
  Opsets opsets;
  std::deque<onnx::AttributeProto> defaults;
  bool is_collected = false;
};

// What each of a model's nodes stands for: one of its own functions, or an operator at some opset.
class OperatorSets {
 public:
  // Gives every node a name, and refuses the operators that are not supported, all in one error.
  static Result<OperatorSets> of(onnx::ModelProto& model, const OperatorRegistry& custom);

  const Opsets& opsets() const { return opsets_; }
  // Null for an operator.
  LocalFunction* function_of(const onnx::NodeProto& node);
  // With only its name, operator, opset, scope and custom rule.
  Result<Node> outline(const onnx::NodeProto& node, const Opsets& opsets) const;

 private:
  using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
  Status add_function(onnx::FunctionProto& proto);
  Status collect_nodes(Nodes& nodes, const std::string& prefix, const Opsets& opsets, int depth,
                       std::vector<Node>& found);

  const OperatorRegistry* custom_ = nullptr;
  Opsets opsets_;
  std::map<std::tuple<std::string, std::string, std::string>, LocalFunction>
      functions_;  // Domain, name, overload.
};

Failure nested_too_deeply();

}  // namespace cuelight
