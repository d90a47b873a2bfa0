#pragma once

#include <algorithm>
#include <random>

#include "cuelight/runtime/plan/deadlock/deadlock_loop.h"
#include "cuelight/runtime/plan/deadlock/find_splits.h"
#include "support/tensors.h"

namespace cuelight::test {

// Nodes get the ids 1, 2, 3... and go on the stream, and into the scope, that were named last.
class Tasks {
 public:
  explicit Tasks(CoreCounts device) : graph{device} {}

  Tasks& on(int64_t stream, int64_t scope = TaskNode::kUnfused) {
    stream_ = stream;
    scope_ = scope;
    return *this;
  }
  Tasks& kernel(int vector) { return kernel(0, vector); }
  Tasks& kernel(int cube, int vector) { return add({.demand = {cube, vector}}); }
  Tasks& barrier(int cube, int vector) { return add({.demand = {cube, vector}, .has_barrier = true}); }
  Tasks& wait(int64_t event) { return add({.kind = TaskNode::Kind::kWait, .event = event}); }
  Tasks& notify(int64_t event) { return add({.kind = TaskNode::Kind::kNotify, .event = event}); }
  Tasks& add(TaskNode node) {
    node.id = std::ssize(graph.nodes) + 1;
    node.stream = stream_;
    node.scope = scope_;
    graph.nodes.push_back(node);
    return *this;
  }

  TaskGraph graph;

 private:
  int64_t stream_ = 0;
  int64_t scope_ = TaskNode::kUnfused;
};

inline Tasks on_cpu(int cores) { return Tasks({.vector = cores}); }

inline DeadlockLoop finished_loop(const TaskGraph& graph) {
  DeadlockLoop loop(graph);
  while (!loop.is_done()) must(loop.take(must(find_splits(loop.graph()))));
  return loop;
}

// Valid graphs. A seed gives the same one with any standard library.
class RandomTasks {
 public:
  explicit RandomTasks(unsigned seed) : random_(seed) {}

  TaskGraph small() {
    constexpr CoreCounts kDevices[] = {{0, 2}, {0, 3},  {0, 4}, {0, 8}, {4, 8},
                                       {6, 6}, {8, 16}, {5, 7}, {8, 4}};
    const CoreCounts device = kDevices[below(std::size(kDevices))];
    const int streams = 2 + below(3);
    const int nodes = 6 + below(15);
    const TaskGraph graph = make(device, streams, nodes, 5, below(3) == 0);
    return below(2) == 0 ? graph : interleaved(graph, streams);
  }

  // With `spanning`, some scopes lie on several streams, or have other nodes in their way.
  TaskGraph make(CoreCounts device, int streams, int nodes, int scope_length, bool spanning) {
    Tasks tasks(device);
    std::vector<int64_t> scope_on(streams);
    int scopes = 0;
    int events = 0;
    for (int64_t& scope : scope_on) scope = scopes++;
    const bool has_barriers = below(4) == 0;
    while (std::ssize(tasks.graph.nodes) < nodes) {
      const int stream = below(streams);
      int64_t& scope = scope_on[stream];
      if (below(scope_length) == 0) scope = below(4) == 0 ? TaskNode::kUnfused : scopes++;
      if (spanning && below(2 * scope_length) == 0) scope = scope_on[below(streams)];
      tasks.on(stream, scope);
      const int choice = below(10);
      if (choice < 3 && events > 0) {
        tasks.wait(events - 1 - below(std::min(events, streams)));
        continue;
      }
      if (choice < 9) tasks.add(kernel(device, has_barriers && below(4) == 0));
      if (choice >= 6) tasks.notify(events++);
    }
    return tasks.graph;
  }

  int below(size_t bound) { return static_cast<int>(random_() % bound); }

 private:
  // Narrow ones are likelier, so that two or three often fit together.
  int blocks(int most) { return 1 + below(1 + below(most)); }

  TaskNode kernel(CoreCounts device, bool has_barrier) {
    TaskNode node{.has_barrier = has_barrier};
    const int kind = device.cube == 0 ? 0 : below(9) / 2;
    if (kind == 0 || kind == 4) node.demand.vector = blocks(device.vector);
    if (kind == 1 || kind == 4) node.demand.cube = blocks(device.cube);
    if (kind == 2 || kind == 3) {
      node.is_mix_1_to_2 = kind == 3 && below(2) == 0;
      const int ratio = node.is_mix_1_to_2 ? 2 : 1;
      node.demand.cube = blocks(std::min(device.cube, device.vector / ratio));
      node.demand.vector = ratio * node.demand.cube;
    }
    return node;
  }

  // The same streams in another list order, in which a wait may come before its notify.
  TaskGraph interleaved(const TaskGraph& graph, int streams) {
    TaskGraph mixed{graph.device};
    std::vector<TaskNode> left = graph.nodes;
    while (!left.empty()) {
      const auto next = std::ranges::find(left, below(streams), &TaskNode::stream);
      if (next == left.end()) continue;
      mixed.nodes.push_back(*next);
      left.erase(next);
    }
    return mixed;
  }

  std::mt19937 random_;
};

}  // namespace cuelight::test
