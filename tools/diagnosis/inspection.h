#pragma once

#include <unordered_map>

#include "diagnosis/work.h"

// Looking inside one run.

namespace cuelight::diagnosis {

using Inputs = std::vector<NamedTensor>;
using TensorsByName = std::unordered_map<std::string, Tensor>;

Result<std::shared_ptr<const Graph>> graph_of(const Model& model);
// The options under which another graph is computed as this model is.
ModelOptions arithmetic_of(const ModelInfo& model);

// These give the outcome of the run inside, and fail only if it could not be observed or was cancelled.

// `visit` gets each node's outputs, on another thread.
Result<Status> visit_outputs(const Model& model, const Inputs& inputs, const Work& work,
                             const std::function<void(const NodeReport&)>& visit);
// Adds the outputs of the nodes that are in no body.
Result<Status> collect_outputs(const Model& model, const Inputs& inputs, const Work& work, TensorsByName& to);

// Checks one run after another. Attaching takes longer than a small run, so it does that only after a find.
class OverflowFinder {
 public:
  explicit OverflowFinder(Model model) : model_(std::move(model)) {}

  // Up to the run's failure, if it has one.
  Result<std::vector<Overflow>> find(const Inputs& inputs, const Work& work);
  const Result<Outputs>& last_outputs() const { return outputs_; }

 private:
  Model model_;
  std::shared_ptr<OverflowCheck> check_;
  std::optional<Subscription> subscription_;
  Result<Outputs> outputs_;
};

// Between types of floats. Any other tensor stays as it is.
Result<Tensor> cast_floats(const Runtime& runtime, const Tensor& tensor, std::optional<DType> dtype);
// The node whose name an error gives, or kNoNode.
NodeId node_named_in(const Error& error, const Graph& graph);

}  // namespace cuelight::diagnosis
