#include "diagnosis/inspection.h"

#include <array>

namespace cuelight::diagnosis {
namespace {

class OutputVisitor final : public Subscriber {
 public:
  explicit OutputVisitor(std::function<void(const NodeReport&)> visit) : visit_(std::move(visit)) {}

  Result<Interest> attach(const ObservedModel& model) override {
    graph = model.graph;
    Interest interest;
    for (const NodeId id : visit_ ? graph->nodes.ids() : IdRange<NodeId>{})
      interest.nodes[id].outputs.assign(graph->nodes[id].outputs.size(), true);
    return interest;
  }

  Status node_ran(const NodeReport& report) override {
    if (report.cause == NodeReport::Cause::kWished) visit_(report);
    return {};
  }

  std::shared_ptr<const Graph> graph;

 private:
  std::function<void(const NodeReport&)> visit_;
};

}  // namespace

Result<std::shared_ptr<const Graph>> graph_of(const Model& model) {
  const auto visitor = std::make_shared<OutputVisitor>(nullptr);
  CUELIGHT_TRY(model.attach(visitor));
  return visitor->graph;
}

ModelOptions arithmetic_of(const ModelInfo& model) {
  return {.fuse = model.fuse, .round_each_node = model.round_each_node, .precision = model.precision};
}

Result<Status> visit_outputs(const Model& model, const Inputs& inputs, const Work& work,
                             const std::function<void(const NodeReport&)>& visit) {
  CUELIGHT_ASSIGN(const Subscription subscription, model.attach(std::make_shared<OutputVisitor>(visit)));
  const Result<Outputs> outputs = model.run(inputs, work.run_options());
  CUELIGHT_TRY(subscription.detach());
  if (!outputs && work.cancel.stop_requested()) return Failure(outputs.error());
  return Result<Status>(tl::in_place, outputs ? Status() : Failure(outputs.error()));
}

Result<Status> collect_outputs(const Model& model, const Inputs& inputs, const Work& work,
                               TensorsByName& to) {
  CUELIGHT_ASSIGN(const auto graph, graph_of(model));
  return visit_outputs(model, inputs, work, [&](const NodeReport& report) {
    if (graph->nodes[report.node].within != kMainGraph) return;
    for (const Operand& output : report.outputs) {
      if (is_element_type(output.tensor.dtype())) to[graph->values[output.value].name] = output.tensor;
    }
  });
}

Result<std::vector<Overflow>> OverflowFinder::find(const Inputs& inputs, const Work& work) {
  if (!subscription_) {
    CUELIGHT_ASSIGN(subscription_, model_.attach(check_ = make_overflow_check()));
  }
  outputs_ = model_.run(inputs, work.run_options());
  CUELIGHT_TRY(subscription_->flush());
  if (!outputs_ && work.cancel.stop_requested()) return Failure(outputs_.error());
  std::vector<Overflow> origins = check_->origins();
  if (!origins.empty()) subscription_.reset();
  return origins;
}

Result<Tensor> cast_floats(const Runtime& runtime, const Tensor& tensor, std::optional<DType> dtype) {
  if (!dtype || tensor.dtype() == dtype || !is_floating(tensor.dtype()) || !is_floating(*dtype))
    return tensor;
  const std::array<std::optional<Tensor>, 1> inputs = {tensor};
  CUELIGHT_ASSIGN(const Outputs outputs,
                  runtime.run_operator({"Cast", {{"to", static_cast<int64_t>(*dtype)}}}, inputs));
  return outputs.front();
}

NodeId node_named_in(const Error& error, const Graph& graph) {
  for (const NodeId id : graph.nodes.ids()) {
    if (error.message.find(describe(graph.nodes[id])) != std::string::npos) return id;
  }
  return kNoNode;
}

}  // namespace cuelight::diagnosis
