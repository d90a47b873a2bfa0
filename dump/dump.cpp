#include "cuelight/dump/dump.h"

#include <mutex>
#include <tuple>

#include "cuelight/dump/checks/overflow_origins.h"
#include "cuelight/dump/config/selection.h"
#include "cuelight/dump/files/dump_folder.h"
#include "cuelight/dump/files/exception_files.h"
#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/tensor/tensor_list.h"

namespace cuelight {
namespace {

bool ended_in_exception(const RunReport& run) {
  return !run.outcome && run.outcome.error().kind != ErrorKind::kCancelled &&
         run.outcome.error().kind != ErrorKind::kTimedOut;
}

class ConfiguredDump final : public Dump {
 public:
  explicit ConfiguredDump(DumpConfiguration configuration) : configuration_(std::move(configuration)) {}

  Result<Interest> attach(const ObservedModel& model) override {
    const std::lock_guard lock(mutex_);
    CUELIGHT_ASSIGN(DumpSelection selection, select_for_dump(configuration_, model));
    if (const Status prepared = folder_.prepare(configuration_.path, model); !prepared) {
      if (configuration_.source.empty()) return Failure(prepared.error());
      return within(configuration_.source + ": dump.dump_path", prepared.error());
    }
    model_ = model;
    origins_ = OverflowOrigins(model.graph);
    producers_ = find_producers(*model.graph);
    const bool needs_no_list = configuration_.checks_overflow || configuration_.dumps_exceptions;
    selects_nothing_ = !selection.has_entry_for_model && !(needs_no_list && configuration_.entries.empty());
    return Interest{
        .nodes = std::move(selection.wishes),
        .runs = configuration_.runs,
        .scan = configuration_.checks_overflow ? Interest::Scan::kNodes : Interest::Scan::kNone,
        .failures = configuration_.dumps_exceptions,
        .record = configuration_.dumps_exceptions ? Interest::Record::kOnFailure : Interest::Record::kNever};
  }

  Status input_is_not_finite(uint64_t run, const Operand& input) override {
    const std::lock_guard lock(mutex_);
    if (!configuration_.checks_overflow || !configuration_.includes_run(run) ||
        !origins_.check_input(run, input))
      return {};
    DumpedTensor dumped = dumped_operand({.run = run}, input, false);
    dumped.node = {dumped.name, kModelInputOp};
    return write_once(dumped);
  }

  Status node_ran(const NodeReport& report) override {
    const std::lock_guard lock(mutex_);
    if (!configuration_.includes_run(report.run)) return {};
    switch (report.cause) {
      case NodeReport::Cause::kWished:
        return write_operands(report);
      case NodeReport::Cause::kNonFinite:
        return configuration_.checks_overflow && origins_.check_node(report) ? write_operands(report)
                                                                             : Status();
      case NodeReport::Cause::kFailed:
        // Only the run's end tells a failure from a step that was stopped.
        if (configuration_.dumps_exceptions) runs_[report.run].failures.push_back(report);
        break;
    }
    return {};
  }

  Status run_ended(const RunReport& report) override {
    const std::lock_guard lock(mutex_);
    const bool is_wanted = configuration_.dumps_exceptions && configuration_.includes_run(report.run);
    Status status = is_wanted && ended_in_exception(report) ? write_exception(report) : Status();
    origins_.forget(report.run);
    runs_.erase(report.run);
    return status;
  }

  // The summary may outlive the model, and must not keep its weights.
  Status detach() override {
    const std::lock_guard lock(mutex_);
    origins_.stop();
    model_ = {};
    runs_.clear();
    return {};
  }

  DumpSummary summary() const override {
    const std::lock_guard lock(mutex_);
    return {.folder = folder_.path(),
            .tensors = folder_.tensor_count(),
            .selects_nothing = selects_nothing_,
            .traces = traces_,
            .checks_overflow = configuration_.checks_overflow,
            .overflows = origins_.origins()};
  }

 private:
  struct RunInFlight {
    // The node, its slot, the node it is watched after, and the iteration.
    std::set<std::tuple<NodeId, NodeSlot, NodeId, std::vector<int64_t>>> written;
    std::vector<NodeReport> failures;
  };

  DumpedNode dumped_node(NodeId id) const {
    if (id == kNoNode) return {};
    const Node& node = model_.graph->nodes[id];
    return {node.name, node.op, id};
  }

  DumpedTensor dumped_operand(const NodeReport& report, const Operand& operand, bool is_output) const {
    DumpedTensor dumped{.run = report.run,
                        .node = dumped_node(report.node),
                        .slot = {is_output, operand.slot},
                        .name = model_.graph->values[operand.value].name,
                        .tensor = operand.tensor,
                        .device = device_of(model_, report),
                        .place = report.place,
                        .failed = report.cause == NodeReport::Cause::kFailed,
                        .iteration = report.iteration};
    if (!is_output && producers_[operand.value] != kNoNode)
      dumped.made_by = dumped_node(producers_[operand.value]);
    return dumped;
  }

  // A node may be both selected and an overflow's origin.
  Status write_once(const DumpedTensor& dumped) {
    const NodeId after = dumped.after ? dumped.after->id : kNoNode;
    if (!dumped.failed &&
        !runs_[dumped.run].written.emplace(dumped.node.id, dumped.slot, after, dumped.iteration).second)
      return {};
    if (is_element_type(dumped.tensor.dtype())) return write_tensor(dumped);
    CUELIGHT_ASSIGN(const std::vector<Tensor> elements, tensors_in(dumped.tensor));
    DumpedTensor one = dumped;
    for (one.element = 0; *one.element < elements.size(); ++*one.element) {
      one.tensor = elements[*one.element];
      CUELIGHT_TRY(write_tensor(one));
    }
    return {};
  }

  Status write_tensor(const DumpedTensor& dumped) {
    if (dumped.failed || configuration_.statistics.empty()) return folder_.write(dumped);
    return folder_.write_statistics(dumped, configuration_.statistics);
  }

  Status write_operands(const NodeReport& report) {
    for (const Operand& input : report.inputs) CUELIGHT_TRY(write_once(dumped_operand(report, input, false)));
    for (const Operand& output : report.outputs)
      CUELIGHT_TRY(write_once(dumped_operand(report, output, true)));
    for (const Operand& watched : report.watched) {
      DumpedTensor dumped = dumped_operand(report, watched, true);
      dumped.after = std::exchange(dumped.node, dumped_node(producers_[watched.value]));
      CUELIGHT_TRY(write_once(dumped));
    }
    return {};
  }

  // What is smallest and what matters most go first, in case the disk fills.
  Status write_exception(const RunReport& run) {
    CUELIGHT_ASSIGN(const std::filesystem::path folder, folder_.folder_of_run(run.run));
    const std::vector<NodeReport>& failures = runs_[run.run].failures;
    if (failures.empty()) CUELIGHT_TRY(write_exception_report(folder, 0, model_, run, nullptr));
    for (size_t number = 0; number < failures.size(); ++number)
      CUELIGHT_TRY(write_exception_report(folder, number, model_, run, &failures[number]));
    if (run.is_recorded) {
      CUELIGHT_ASSIGN(std::filesystem::path trace, write_exception_trace(folder, model_, run));
      traces_.push_back(std::move(trace));
    }
    for (const NodeReport& failure : failures) CUELIGHT_TRY(write_operands(failure));
    return {};
  }

  const DumpConfiguration configuration_;
  mutable std::mutex mutex_;  // Other threads may go on running the model after a flush.
  ObservedModel model_;
  Table<ValueId, NodeId> producers_;
  bool selects_nothing_ = false;
  DumpFolder folder_;
  OverflowOrigins origins_{nullptr};
  std::map<uint64_t, RunInFlight> runs_;
  std::vector<std::filesystem::path> traces_;
};

}  // namespace

Result<std::shared_ptr<Dump>> make_dump(const std::filesystem::path& configuration) {
  CUELIGHT_ASSIGN(DumpConfiguration read, read_dump_configuration(configuration));
  return std::make_shared<ConfiguredDump>(std::move(read));
}

std::shared_ptr<Dump> make_dump_of_outputs(const std::filesystem::path& folder) {
  return std::make_shared<ConfiguredDump>(
      DumpConfiguration{.path = folder, .entries = {DumpEntry()}, .dumps_operators = true});
}

}  // namespace cuelight
