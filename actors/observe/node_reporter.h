#pragma once

#include "cuelight/actors/observe/report_channel.h"
#include "cuelight/devices/probe.h"
#include "cuelight/runtime/stages/interpreter.h"

namespace cuelight {

// One pass of a run through a stage. Without a stage, it is the whole run.
struct StagePass {
  const Stage* stage = nullptr;
  Iteration iteration;

  NodeId whole(NodeId node) const { return stage && node != kNoNode ? stage->whole_nodes[node] : node; }
  ValueId whole(ValueId value) const { return stage ? stage->whole_values[value] : value; }
  // kNoValue for one that the stage does not have.
  ValueId own(ValueId value) const;
};

// The tensor, or for a sequence its first such element.
Result<std::optional<Tensor>> copy_if_not_finite(const Tensor& value, const Evaluate& evaluate);

// Tells the subscribers of a node that ran between two stages, if they want it or it failed.
void report_node_between_stages(RunId run, const RunSubscribers& subscribers, const Graph& graph, NodeId id,
                                Iteration iteration, const StageValues& inputs,
                                const Result<StageValues>& outputs, const Evaluate& evaluate,
                                const std::stop_token& cancel);

// Tells one run's subscribers of its nodes: those that they want, that are not finite, or that fail.
// Several streams may call it at once.
class NodeReporter {
 public:
  NodeReporter(RunId run, const RunSubscribers& subscribers, const BoundSchedule& bound, const Feeds& inputs,
               const Evaluate& evaluate, Probe::WholeWeight whole_weight, std::stop_token cancel,
               StagePass pass);

  // Whether that was a hit.
  bool report_start(bool has_bad_input);
  // Whether a step that has ended wrote what a scan looks for.
  bool is_hit(StepId step, const StepMemory& memory) const;
  bool has_reports(StepId step, bool is_hit) const;
  // kNoStep, with no memory, stands for the start of the run.
  void report_step(StepId step, const StepMemory* memory, bool is_hit);
  void report_failure(StepId step, const StepMemory& memory, const Error& error);

 private:
  struct Recipient {
    ReportChannel& channel;
    uint64_t run;
    bool wants_nodes;  // In this run.
  };
  struct StepContext;

  StepContext context_of(StepId step, const StepMemory* memory);
  Status report_wanted(StepContext& context, const Recipient& recipient, NodeId node);
  Status report_if_not_finite(StepContext& context, const Recipient& recipient, NodeId node);
  Result<Tensor> tensor_at(StepContext& context, ValueId value) const;
  // Every slot where `wanted` is null.
  Result<std::vector<Operand>> operands(StepContext& context, const std::vector<ValueId>& values,
                                        const std::vector<bool>* wanted) const;
  Result<NodeReport> full_report(StepContext& context, const Recipient& recipient, NodeId node,
                                 NodeReport::Cause cause) const;
  void send(const Recipient& recipient, NodeReport report) const;
  bool looks_inside(const Recipient& recipient, StepId step, bool is_hit) const;

  RunId run_;
  const BoundSchedule& bound_;
  const Program& program_;
  const Feeds& inputs_;
  const Evaluate& evaluate_;
  Probe::WholeWeight whole_weight_;
  std::stop_token cancel_;
  StagePass pass_;
  std::vector<Recipient> recipients_;
  bool scans_ = false;
  std::optional<LiveSlots> live_slots_;
  // Made at first need, which a fast scan that finds nothing never has.
  std::once_flag nodes_by_step_made_;
  std::optional<NodesByStep> nodes_by_step_;
};

}  // namespace cuelight
