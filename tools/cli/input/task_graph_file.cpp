#include "input/task_graph_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "cuelight/dump/config/json_value.h"

namespace cuelight::cli {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr int64_t kMostCores =
    1'000'000;  // Beyond any device, and far from overflow when a ratio doubles it.

// `value` is that of `key`, and null if there is none.
Failure wrong(std::string_view key, const Json& value, std::string_view expected) {
  if (value.is_null()) return invalid("'{}' is missing; it must be {}", key, expected);
  return invalid("'{}' is {}, but must be {}", key, value.brief(), expected);
}

Status expect_object(const Json& value) {
  if (!value.is_object()) return invalid("expected an object, but found {}", value.brief());
  return {};
}

Status expect_only(const Json& object, Words known) {
  for (const Json& member : object.children) {
    if (std::ranges::count(known, member.key) > 0) continue;
    return invalid("the key {} is not one of {}", Json(member.key).brief(), fmt::join(known, ", "));
  }
  return {};
}

Result<int64_t> read_integer(const Json& object, const char* key, int64_t min = kLowest,
                             int64_t max = kHighest, std::optional<int64_t> fallback = {}) {
  const Json& value = object[key];
  const std::optional<int64_t> number = value.is_null() ? fallback : value.integer();
  if (number && *number >= min && *number <= max) return *number;
  if (max != kHighest) return wrong(key, value, fmt::format("an integer from {} to {}", min, max));
  return wrong(key, value,
               min == kLowest ? "a 64-bit integer" : fmt::format("a 64-bit integer from {}", min));
}

Result<bool> read_flag(const Json& object, const char* key) {
  const Json& value = object[key];
  if (value.is_null()) return false;
  if (value.kind == Json::Kind::kBoolean) return value.text == "true";
  if (const std::optional<int64_t> number = value.integer()) return *number != 0;
  return wrong(key, value, "true, false or an integer");
}

Result<std::string_view> read_word(const Json& object, const char* key, Words choices) {
  const Json& value = object[key];
  const auto* word = std::ranges::find(choices, value.text);
  if (word == choices.end()) return wrong(key, value, fmt::format("one of {}", fmt::join(choices, ", ")));
  return *word;
}

Result<CoreCounts> read_pair(const Json& object, const char* key) {
  const Json& value = object[key];
  std::vector<int> counts;
  for (const Json& item : value.children) {
    const int64_t count = item.integer().value_or(-1);
    if (count >= 0 && count <= kMostCores) counts.push_back(static_cast<int>(count));
  }
  if (value.is_list() && value.children.size() == 2 && counts.size() == 2)
    return CoreCounts{counts[0], counts[1]};
  return wrong(key, value, fmt::format("[cube, vector], two integers from 0 to {}", kMostCores));
}

// The cores that one block takes.
Result<CoreCounts> read_ratio(const Json& object) {
  CUELIGHT_ASSIGN(const std::string_view kernel, read_word(object, "kernel", {"cube", "vector", "mix"}));
  if (kernel != "mix") return kernel == "cube" ? CoreCounts{1, 0} : CoreCounts{0, 1};
  CUELIGHT_ASSIGN(const CoreCounts ratio, read_pair(object, "ratio"));
  for (const CoreCounts known : {CoreCounts{0, 1}, {1, 0}, {1, 1}, {1, 2}}) {
    if (ratio == known) return ratio;
  }
  return invalid("the mix ratio {}:{} is not 0:1, 1:0, 1:1 or 1:2", ratio.cube, ratio.vector);
}

Status read_kernel(const Json& object, TaskNode& node) {
  CUELIGHT_ASSIGN(node.has_barrier, read_flag(object, "sche_mode"));
  CUELIGHT_ASSIGN(const bool is_dynamic, read_flag(object, "dynamic"));
  if (is_dynamic) {
    // Its kernel and ratio decide nothing, but must make sense where they are given.
    const Json& kernel = object["kernel"];
    if (!kernel.is_null() && (kernel.text != "mix" || !object["ratio"].is_null()))
      CUELIGHT_TRY(read_ratio(object));
    CUELIGHT_ASSIGN(node.demand, read_pair(object, "core_limit"));
    return {};
  }
  CUELIGHT_ASSIGN(const CoreCounts ratio, read_ratio(object));
  CUELIGHT_ASSIGN(const int64_t blocks, read_integer(object, "blocks", 0, kMostCores));
  node.demand = {static_cast<int>(blocks * ratio.cube), static_cast<int>(blocks * ratio.vector)};
  node.is_mix_1_to_2 = ratio == CoreCounts{1, 2};
  return {};
}

Result<TaskNode> read_node(const Json& object) {
  CUELIGHT_TRY(expect_object(object));
  // A misspelt "scope" or "sche_mode" would otherwise pass an unsafe graph.
  CUELIGHT_TRY(expect_only(object, {"id", "stream", "kind", "scope", "event", "kernel", "blocks", "ratio",
                                    "dynamic", "core_limit", "sche_mode"}));
  TaskNode node;
  CUELIGHT_ASSIGN(node.id, read_integer(object, "id"));
  CUELIGHT_ASSIGN(node.stream, read_integer(object, "stream"));
  CUELIGHT_ASSIGN(node.scope,
                  read_integer(object, "scope", TaskNode::kUnfused, kHighest, TaskNode::kUnfused));
  CUELIGHT_ASSIGN(const std::string_view kind, read_word(object, "kind", {"compute", "wait", "notify"}));
  if (kind == "compute") {
    CUELIGHT_TRY(read_kernel(object, node));
  } else {
    node.kind = kind == "wait" ? TaskNode::Kind::kWait : TaskNode::Kind::kNotify;
    CUELIGHT_ASSIGN(node.event, read_integer(object, "event"));
  }
  return node;
}

Result<CoreCounts> read_device(const Json& object) {
  CUELIGHT_TRY(expect_only(object, {"cube", "vector"}));
  CUELIGHT_ASSIGN(const int64_t cube, read_integer(object, "cube", 0, kMostCores, 0));
  CUELIGHT_ASSIGN(const int64_t vector, read_integer(object, "vector", 0, kMostCores, 0));
  return CoreCounts{static_cast<int>(cube), static_cast<int>(vector)};
}

Result<TaskGraph> read_graph(const Json& object) {
  CUELIGHT_TRY(expect_object(object));
  if (!object["device"].is_object()) return wrong("device", object["device"], "an object");
  const Result<CoreCounts> device = read_device(object["device"]);
  if (!device) return within("device", device.error());
  const Json& nodes = object["nodes"];
  if (!nodes.is_list()) return wrong("nodes", nodes, "a list");

  TaskGraph graph{.device = *device};
  for (const Json& item : nodes.children) {
    const Result<TaskNode> node = read_node(item);
    if (!node) {
      const std::optional<int64_t> id = item["id"].integer();
      return within(id ? fmt::format("node {}", *id) : fmt::format("nodes[{}]", graph.nodes.size()),
                    node.error());
    }
    graph.nodes.push_back(*node);
  }
  return graph;
}

}  // namespace

Result<std::vector<LabelledGraph>> read_task_graphs(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(const Json file, read_strict_json(path));
  if (!file.is_list())
    return invalid("{}: expected a list of graphs, but found {}", path.string(), file.brief());
  std::vector<LabelledGraph> graphs;
  for (const Json& item : file.children) {
    const Json& name = item["name"];
    std::string label = fmt::format("graph {}{}", graphs.size(), name.is_string() ? " " + name.brief() : "");
    Result<TaskGraph> graph = read_graph(item);
    if (!graph) return within(fmt::format("{}: {}", path.string(), label), graph.error());
    graphs.push_back({std::move(label), std::move(*graph)});
  }
  return graphs;
}

}  // namespace cuelight::cli
