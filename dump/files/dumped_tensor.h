#pragma once

#include "cuelight/dump/config/configuration.h"

namespace cuelight {

// The names in a <time> folder.
constexpr std::string_view kDumpIndexName = "index.jsonl";
constexpr std::string_view kDumpStatisticsName = "statistics.csv";

// "cpu", or on a worker "HOST:PORT/cpu".
inline std::string device_of(const ObservedModel& model, const NodeReport& report) {
  const std::string& device = report.device.empty() ? model.device : report.device;
  return report.worker.empty() ? device : report.worker + '/' + device;
}

// What tells a loop's tensors apart where they go by name: "sum@3", and in nested loops "sum@3@0".
inline std::string name_in_iteration(std::string name, std::span<const int64_t> iteration) {
  for (const int64_t number : iteration) name += '@' + std::to_string(number);
  return name;
}

// A node, or a model input, as a dump names it.
struct DumpedNode {
  std::string_view name;
  std::string_view op;
  NodeId id = kNoNode;  // Also its place in the model's order. None for a model input.
};

// A tensor, and where a run saw it: a file and its line in the index, or a row of statistics.
struct DumpedTensor {
  uint64_t run = 0;
  DumpedNode node;
  NodeSlot slot;
  std::string_view name;
  Tensor tensor;
  std::string device;
  std::optional<TaskPlace> place;
  std::optional<DumpedNode> made_by;  // For an input that a node made.
  std::optional<DumpedNode> after;    // For a watched tensor. The place is that node's.
  bool failed = false;                // It is an operand of a failed node.
  std::vector<int64_t> iteration;     // Of each loop that the node is in.
  std::optional<size_t> element;      // Its place, if it is one of a sequence.
};

}  // namespace cuelight
