#pragma once

#include <functional>

#include "cuelight/dump/subscriber.h"

namespace cuelight::test {

// Keeps what it is told, unless `on_node` takes the reports.
class RecordingSubscriber final : public Subscriber {
 public:
  explicit RecordingSubscriber(Interest interest = {}, bool all_nodes = true)
      : interest_(std::move(interest)), all_nodes_(all_nodes) {}

  Result<Interest> attach(const ObservedModel& model) override {
    graph = model.graph;
    for (const NodeId node : graph->nodes.ids()) {
      if (all_nodes_) interest_.nodes[node] = {{true, true}, {true}};
    }
    return interest_;
  }
  Status node_ran(const NodeReport& report) override {
    if (on_node) return on_node(report);
    nodes.push_back(report);
    return {};
  }
  Status run_ended(const RunReport& report) override {
    runs.push_back(report);
    return {};
  }
  Status detach() override {
    ++detaches;
    return {};
  }

  std::vector<std::string> names() const {
    std::vector<std::string> found;
    found.reserve(nodes.size());
    for (const NodeReport& report : nodes) found.push_back(graph->nodes[report.node].name);
    return found;
  }

  std::function<Status(const NodeReport&)> on_node;
  std::shared_ptr<const Graph> graph;
  std::vector<NodeReport> nodes;
  std::vector<RunReport> runs;
  int detaches = 0;

 private:
  Interest interest_;
  bool all_nodes_;
};

}  // namespace cuelight::test
