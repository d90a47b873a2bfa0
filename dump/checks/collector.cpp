#include "cuelight/dump/checks/collector.h"

#include <set>

#include "cuelight/dump/config/selection.h"
#include "cuelight/dump/files/dumped_tensor.h"

namespace cuelight {
namespace {

class MemoryCollector final : public Collector {
 public:
  explicit MemoryCollector(std::vector<std::string> names) : names_(std::move(names)) {}

  Result<Interest> attach(const ObservedModel& model) override {
    graph_ = model.graph;
    Result<DumpSelection> selection = select_for_dump({.entries = {{.layers = names_}}}, model);
    if (selection) return Interest{.nodes = std::move(selection->wishes)};
    // The message begins with a place in a configuration file, and here there is none.
    constexpr std::string_view kKey = "layer: ";
    std::string& message = selection.error().message;
    if (const size_t key = message.find(kKey); key != std::string::npos) message.erase(0, key + kKey.size());
    return within("cannot collect", selection.error());
  }

  Status node_ran(const NodeReport& report) override {
    std::vector<Operand>& operands = run(report.run)[{report.node, report.iteration}];
    operands.insert(operands.end(), report.inputs.begin(), report.inputs.end());
    operands.insert(operands.end(), report.outputs.begin(), report.outputs.end());
    return {};
  }

  Status run_ended(const RunReport& report) override {
    run(report.run);
    return {};
  }

  std::vector<std::vector<NamedTensor>> runs() const override {
    std::vector<std::vector<NamedTensor>> all;
    for (const OperandsByNode& nodes : runs_) {
      std::vector<NamedTensor>& tensors = all.emplace_back();
      std::set<std::string> seen;
      for (const auto& [moment, operands] : nodes) {
        for (const Operand& operand : operands) {
          std::string name = name_in_iteration(graph_->values[operand.value].name, moment.second);
          if (seen.insert(name).second) tensors.push_back({std::move(name), operand.tensor});
        }
      }
    }
    return all;
  }

 private:
  using OperandsByNode = std::map<std::pair<NodeId, std::vector<int64_t>>, std::vector<Operand>>;

  OperandsByNode& run(uint64_t number) {
    if (number >= runs_.size()) runs_.resize(number + 1);
    return runs_[number];
  }

  std::vector<std::string> names_;
  std::shared_ptr<const Graph> graph_;
  std::vector<OperandsByNode> runs_;
};

}  // namespace

std::shared_ptr<Collector> make_collector(std::vector<std::string> names) {
  return std::make_shared<MemoryCollector>(std::move(names));
}

}  // namespace cuelight
