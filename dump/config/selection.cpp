#include "cuelight/dump/config/selection.h"

#include <set>
#include <unordered_map>

#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Each list is in the model's order.
using NodesByName = std::unordered_map<std::string_view, std::vector<NodeId>>;

// The slots that one entry leaves out.
class SlotExclusions {
 public:
  explicit SlotExclusions(const DumpEntry& entry) {
    add(entry.excluded_ops, ops_);
    add(entry.excluded_nodes, nodes_);
  }

  bool covers(const Node& node, NodeSlot slot) const {
    return has(ops_, node.op, slot) || has(nodes_, node.name, slot);
  }

 private:
  using Excluded = std::set<std::pair<std::string_view, std::optional<NodeSlot>>>;  // No slot is all.

  static void add(const std::vector<DumpEntry::Exclusion>& exclusions, Excluded& excluded) {
    for (const DumpEntry::Exclusion& exclusion : exclusions) {
      if (exclusion.slots.empty()) excluded.emplace(exclusion.name, std::nullopt);
      for (const NodeSlot slot : exclusion.slots) excluded.emplace(exclusion.name, slot);
    }
  }
  static bool has(const Excluded& excluded, std::string_view name, NodeSlot slot) {
    return excluded.contains({name, slot}) || excluded.contains({name, std::nullopt});
  }

  Excluded ops_;
  Excluded nodes_;
};

// An entry costs time for what it names and selects, not for the size of the graph.
class DumpSelector {
 public:
  DumpSelector(const DumpConfiguration& configuration, const Graph& graph, bool is_watched)
      : configuration_(configuration), graph_(graph), is_watched_(is_watched) {
    for (const NodeId id : graph.nodes.ids()) {
      const Node& node = graph.nodes[id];
      by_name_[node.name].push_back(id);
      by_op_[node.op].push_back(id);
      add_tensors(id, node.own_inputs(), false);
      add_tensors(id, node.outputs, true);
    }
  }

  // Errors begin with the entry's key.
  Status add(const DumpEntry& entry) {
    for (const DumpEntry::Exclusion& exclusion : entry.excluded_nodes)
      CUELIGHT_TRY(find(by_name_, "opname_blacklist", exclusion.name));
    for (const DumpEntry::Exclusion& exclusion : entry.excluded_ops)
      CUELIGHT_TRY(find(by_op_, "optype_blacklist", exclusion.name));
    const SlotExclusions exclusions(entry);
    CUELIGHT_ASSIGN(const std::vector<ValueId> watched, add_watchers(entry, exclusions));
    CUELIGHT_ASSIGN(std::vector<NodeId> nodes, nodes_in_ranges(entry));
    for (const std::string& name : entry.layers) CUELIGHT_TRY(add_layer(name, exclusions, watched, nodes));
    for (const NodeId id : nodes) {
      if (configuration_.inputs) wish_side(id, false, exclusions);
      if (configuration_.outputs) wish_side(id, true, exclusions);
      watch_after(id, watched);
    }
    return {};
  }

  std::map<NodeId, Interest::Wish> finish() {
    for (auto& [id, wish] : wishes_) {
      std::ranges::sort(wish.watched);
      wish.watched.erase(std::unique(wish.watched.begin(), wish.watched.end()), wish.watched.end());
    }
    return std::move(wishes_);
  }

 private:
  // Where a tensor is made, or else first read.
  struct Home {
    NodeId node;
    NodeSlot slot;
  };

  void add_tensors(NodeId id, std::span<const ValueId> values, bool are_outputs) {
    for (size_t index = 0; index < values.size(); ++index) {
      if (values[index] != kNoValue)
        homes_.try_emplace(graph_.values[values[index]].name, Home{id, {are_outputs, index}});
    }
  }

  std::span<const ValueId> side(NodeId id, bool outputs) const {
    return outputs ? graph_.nodes[id].outputs : graph_.nodes[id].own_inputs();
  }

  Result<std::span<const NodeId>> find(const NodesByName& table, std::string_view key,
                                       std::string_view name) const {
    if (const auto found = table.find(name); found != table.end()) return found->second;
    if (is_watched_) return {};
    const bool is_op = &table == &by_op_;
    const bool takes_tensors = key == "layer";
    std::vector<std::string_view> known;
    for (const Node& node : graph_.nodes) known.push_back(is_op ? node.op : node.name);
    if (takes_tensors) {
      for (const Value& value : graph_.values) {
        if (homes_.contains(value.name)) known.push_back(value.name);
      }
    }
    const std::string_view what = is_op           ? "node's operator"
                                  : takes_tensors ? "node, and no tensor of a node"
                                                  : "node";
    return invalid("{}: '{}' matches no {}{}", key, printable(name), what, did_you_mean(name, known));
  }

  Result<std::vector<ValueId>> add_watchers(const DumpEntry& entry, const SlotExclusions& exclusions) {
    std::vector<ValueId> watched;
    for (const std::string& name : entry.watcher_nodes) {
      CUELIGHT_ASSIGN(const std::span<const NodeId> nodes, find(by_name_, "watcher_nodes", name));
      for (const NodeId id : nodes) {
        const std::vector<ValueId>& outputs = graph_.nodes[id].outputs;
        for (size_t index = 0; index < outputs.size(); ++index) {
          if (wish(id, {true, index}, exclusions)) watched.push_back(outputs[index]);
        }
      }
    }
    return watched;
  }

  Result<std::vector<NodeId>> nodes_in_ranges(const DumpEntry& entry) const {
    std::vector<std::pair<uint32_t, uint32_t>> spans;  // Without their ends.
    if (entry.layers.empty() && entry.ranges.empty()) spans.emplace_back(0, graph_.nodes.size());
    for (const DumpEntry::Range& range : entry.ranges) {
      CUELIGHT_ASSIGN(const std::span<const NodeId> begins, find(by_name_, "opname_range", range.begin));
      CUELIGHT_ASSIGN(const std::span<const NodeId> ends, find(by_name_, "opname_range", range.end));
      if (begins.empty() && ends.empty()) continue;
      // An end that is in another part lies beyond this one's.
      const uint32_t first = begins.empty() ? 0 : index_of(begins.front());
      const uint32_t last = ends.empty() ? graph_.nodes.size() - 1 : index_of(ends.back());
      if (first > last) {
        return invalid("opname_range: the range is reversed: '{}' comes after '{}' in the model",
                       printable(range.begin), printable(range.end));
      }
      spans.emplace_back(first, last + 1);
    }
    std::ranges::sort(spans);
    std::vector<NodeId> nodes;
    uint32_t next = 0;
    for (const auto& [begin, end] : spans) {
      for (next = std::max(next, begin); next < end; ++next) nodes.push_back(NodeId{next});
    }
    return nodes;
  }

  Status add_layer(const std::string& name, const SlotExclusions& exclusions,
                   const std::vector<ValueId>& watched, std::vector<NodeId>& nodes) {
    if (const auto found = homes_.find(name); found != homes_.end()) {
      const Home& home = found->second;
      // A node that is named as its output is meant as a node, and follows dump_mode.
      if (!home.slot.is_output || graph_.nodes[home.node].name != name) {
        wish(home.node, home.slot, exclusions);
        watch_after(home.node, watched);
      }
      if (!by_name_.contains(name)) return {};
    }
    CUELIGHT_ASSIGN(const std::span<const NodeId> named, find(by_name_, "layer", name));
    nodes.insert(nodes.end(), named.begin(), named.end());
    return {};
  }

  // False for a slot that is omitted or excluded.
  bool wish(NodeId id, NodeSlot slot, const SlotExclusions& exclusions) {
    const std::span<const ValueId> values = side(id, slot.is_output);
    if (values[slot.index] == kNoValue || exclusions.covers(graph_.nodes[id], slot)) return false;
    std::vector<bool>& wanted = slot.is_output ? wishes_[id].outputs : wishes_[id].inputs;
    wanted.resize(values.size());
    wanted[slot.index] = true;
    return true;
  }

  void wish_side(NodeId id, bool outputs, const SlotExclusions& exclusions) {
    for (size_t index = 0; index < side(id, outputs).size(); ++index) wish(id, {outputs, index}, exclusions);
  }

  void watch_after(NodeId id, const std::vector<ValueId>& watched) {
    for (const ValueId value : watched) {
      if (std::ranges::count(graph_.nodes[id].outputs, value) == 0) wishes_[id].watched.push_back(value);
    }
  }

  const DumpConfiguration& configuration_;
  const Graph& graph_;
  bool is_watched_;
  NodesByName by_name_;
  NodesByName by_op_;
  std::unordered_map<std::string_view, Home> homes_;
  std::map<NodeId, Interest::Wish> wishes_;
};

}  // namespace

Result<DumpSelection> select_for_dump(const DumpConfiguration& configuration, const ObservedModel& model) {
  DumpSelection selection;
  DumpSelector selector(configuration, *model.graph, model.is_watched);
  if (model.is_operator) {
    if (configuration.dumps_operators) CUELIGHT_TRY(selector.add({}));
    selection.has_entry_for_model = configuration.dumps_operators;
    selection.wishes = selector.finish();
    return selection;
  }
  for (size_t index = 0; index < configuration.entries.size(); ++index) {
    const DumpEntry& entry = configuration.entries[index];
    if (entry.model_name && entry.model_name != model.graph->name && entry.model_name != model.file_stem)
      continue;
    selection.has_entry_for_model = true;
    if (const Status added = selector.add(entry); !added)
      return invalid("{}: dump.dump_list[{}].{}", configuration.source, index, added.error().message);
  }
  selection.wishes = selector.finish();
  if (model.is_watched) selection.has_entry_for_model = !selection.wishes.empty();
  return selection;
}

}  // namespace cuelight
