// An example of the public API: reads a trace, replays it, and prints the range of each node's outputs
// through a subscriber of its own.

#include <cmath>
#include <cstdio>

#include "cuelight/actors/cuelight.h"

namespace {

using cuelight::escape_controls;  // A name may hold anything.

class RangePrinter final : public cuelight::Subscriber {
 public:
  cuelight::Result<cuelight::Interest> attach(const cuelight::ObservedModel& model) override {
    graph_ = model.graph;
    cuelight::Interest interest;
    for (const cuelight::NodeId id : graph_->nodes.ids())
      interest.nodes[id].outputs.assign(graph_->nodes[id].outputs.size(), true);
    return interest;
  }

  cuelight::Status node_ran(const cuelight::NodeReport& report) override {
    const cuelight::Node& node = graph_->nodes[report.node];
    for (const cuelight::Operand& output : report.outputs) {
      double min = NAN;  // fmin and fmax pass over a NaN.
      double max = NAN;
      for (int64_t index = 0, count = output.tensor.size(); index < count; ++index) {
        min = std::fmin(min, output.tensor.as_double(index));
        max = std::fmax(max, output.tensor.as_double(index));
      }
      fmt::print("  {} ({}) -> {}: {:g} to {:g}\n", escape_controls(node.name), node.op,
                 escape_controls(graph_->values[output.value].name), min, max);
    }
    return {};
  }

 private:
  std::shared_ptr<const cuelight::Graph> graph_;
};

cuelight::Status print_runs(const cuelight::Trace& trace, size_t model_index) {
  const cuelight::TracedModel& recorded = trace.models()[model_index];
  fmt::print("Model {}, recorded by version {}\n", escape_controls(recorded.name),
             escape_controls(recorded.version));
  CUELIGHT_ASSIGN(const cuelight::Runtime runtime, cuelight::Runtime::create({.threads = recorded.cores}));
  CUELIGHT_ASSIGN(const cuelight::Model model, runtime.load(trace, model_index));
  CUELIGHT_ASSIGN(const cuelight::Subscription subscription, model.attach(std::make_shared<RangePrinter>()));
  for (size_t index = 0; index < trace.run_count(); ++index) {
    CUELIGHT_ASSIGN(const cuelight::TracedRun run, trace.run(index));
    if (run.model != model_index) continue;
    fmt::print("Run {}: {}\n", index, run.outcome ? "completed" : run.outcome.error().message);
    const cuelight::ReplayedRun again = model.replay(run);
    CUELIGHT_TRY(subscription.flush());  // The subscriber prints on a thread of its own.
    if (again.finding != cuelight::ReplayedRun::Finding::kSame) fmt::print("  This time: {}\n", again.detail);
  }
  return subscription.detach();
}

cuelight::Status print_trace(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(const cuelight::Trace trace, cuelight::Trace::open(path));
  for (size_t model = 0; model < trace.models().size(); ++model) CUELIGHT_TRY(print_runs(trace, model));
  if (!trace.early_end().empty()) fmt::print("No more runs: {}\n", trace.early_end());
  return {};
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) {
    fmt::print(stderr, "usage: trace_ranges TRACE\n");
    return 2;
  }
  const cuelight::Status status = print_trace(words[1]);
  if (!status) fmt::print(stderr, "trace_ranges: {}\n", status.error().message);
  return status ? 0 : 1;
}
