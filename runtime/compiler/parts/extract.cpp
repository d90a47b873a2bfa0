#include "cuelight/runtime/compiler/parts/extract.h"

#include <unordered_map>

#include "cuelight/runtime/ops/control/bodies.h"

namespace cuelight {
namespace {

class Extraction {
 public:
  Extraction(const Plan& plan, uint32_t part_count)
      : plan_(plan),
        whole_(*plan.graph),
        homes_(homes_of_values(whole_)),
        builders_(part_count),
        sources_(whole_.values.size()) {
    partition_.parts.resize(part_count);
    for (uint32_t port = 0; port < whole_.inputs.size(); ++port)
      sources_[whole_.inputs[port].value].input = port;
    for (const Value& value : whole_.values) ++name_counts_[value.name];
  }

  // In the graph's order.
  void add_node(NodeId id, uint32_t part) {
    Node node = whole_.nodes[id];
    for (ValueId& input : node.inputs) {
      if (input != kNoValue) input = obtain(input, part);
    }
    for (Body& body : node.bodies) {
      for (ValueId& input : body.inputs) input = obtain(input, part);
    }
    for (ValueId& output : node.outputs) {
      if (output == kNoValue) continue;
      sources_[output].part = part;
      output = add_value(output, part);
    }
    builders_[part].graph.nodes.add(std::move(node));
    partition_.parts[part].whole_nodes.add(id);
    for (uint32_t earlier = 0; earlier < part && !whole_.nodes[id].bodies.empty(); ++earlier)
      add_piece(id, earlier);
  }

  Partition finish() && {
    for (uint32_t port = 0; port < whole_.outputs.size(); ++port) {
      const GraphPort& output = whole_.outputs[port];
      const uint32_t part = sources_[output.value].part.value_or(0);
      const ValueId own = obtain(output.value, part);
      std::vector<GraphPort>& outputs = builders_[part].graph.outputs;
      // Later parts need a 16-bit float unrounded, so the caller cannot share their port.
      std::optional<uint32_t>& shared = sources_[output.value].output;
      if (shared && outputs[*shared].is_internal && (!output.port.dtype || is_half(*output.port.dtype)))
        shared.reset();
      const Terminal from = offer(output.value, part);
      outputs[from.port] = {own, output.port};
      partition_.crossings.push_back({from, {Terminal::kCaller, port}});
    }
    for (size_t part = 0; part < builders_.size(); ++part) {
      Graph& graph = builders_[part].graph;
      graph.name = whole_.name;
      Plan& plan = partition_.parts[part].plan;
      plan.options = plan_.options;
      drop_unmatched_patterns(graph, plan.options.schedule);
      plan.graph = std::make_shared<Graph>(std::move(graph));
      plan.weight_files = plan_.weight_files;
      plan.options.gears = gears_of(part, plan.graph->inputs.size());
      if (builders_.size() == 1) plan.schedules = plan_.schedules;
    }
    return std::move(partition_);
  }

 private:
  // A tensor of a branch that a later part reads, by the part's ids inside the If and outside.
  struct BranchResult {
    ValueId inner;
    ValueId outer;
  };
  struct PartBuilder {
    Graph graph;
    std::unordered_map<ValueId, ValueId> own_ids;  // By the whole graph's.
    std::unordered_map<BodyId, std::vector<BranchResult>> branch_results;
  };
  // A weight, or an input of a body, has neither of the first two.
  struct Source {
    std::optional<uint32_t> input;  // Its port in the model.
    std::optional<uint32_t> part;
    std::optional<uint32_t> output;  // Its port in the part that gives it, once it has one.
  };

  // They leave open what comes from other parts, and tell its worker how many schedules to keep.
  std::vector<Gear> gears_of(size_t part, size_t input_count) const {
    std::vector<Gear> gears(plan_.options.gears.size(), Gear(input_count));
    for (const auto& [from, to] : partition_.crossings) {
      if (from.part != Terminal::kCaller || to.part != part) continue;
      for (size_t gear = 0; gear < gears.size(); ++gear)
        gears[gear][to.port] = plan_.options.gears[gear][from.port];
    }
    return gears;
  }

  ValueId add_value(ValueId value, uint32_t part) {
    partition_.parts[part].whole_values.add(value);
    return builders_[part].own_ids[value] = builders_[part].graph.values.add(whole_.values[value]);
  }

  Terminal offer(ValueId value, uint32_t part) {
    std::optional<uint32_t>& port = sources_[value].output;
    if (!port) {
      std::vector<GraphPort>& outputs = builders_[part].graph.outputs;
      port = outputs.size();
      const ValueId own =
          homes_[value] == kMainGraph ? builders_[part].own_ids[value] : take_out_of_branch(value, part);
      outputs.push_back({own, {builders_[part].graph.values[own].name}, true});
    }
    return {part, *port};
  }

  // Branches may use the same names, and the ports of a part may not.
  std::string port_name(ValueId value) const {
    const std::string& name = whole_.values[value].name;
    return homes_[value] == kMainGraph || name_counts_.at(name) == 1
               ? name
               : fmt::format("{}#{}", name, index_of(value));
  }

  ValueId take_out_of_branch(ValueId value, uint32_t part) {
    PartBuilder& builder = builders_[part];
    partition_.parts[part].whole_values.add(value);
    const ValueId outer = builder.graph.values.add({port_name(value)});
    builder.branch_results[homes_[value]].push_back({builder.own_ids[value], outer});
    return outer;
  }

  // An If for the nodes of its branches that an earlier part has. For the results of the branch that does not
  // run it gives its condition, which nothing then reads.
  void add_piece(NodeId id, uint32_t part) {
    PartBuilder& builder = builders_[part];
    const auto has_results = [&](const Body& body) { return builder.branch_results.contains(body.id); };
    if (std::ranges::none_of(whole_.nodes[id].bodies, has_results)) return;
    Node piece = whole_.nodes[id];
    const ValueId condition = obtain(piece.inputs[0], part);
    piece.inputs = {condition};
    piece.outputs.clear();
    piece.attributes.all.push_back({std::string(kIsPiece), int64_t{1}});
    for (Body& body : piece.bodies) {
      body.outputs.clear();
      for (const Body& source : piece.bodies) {
        for (const auto& [inner, outer] : builder.branch_results[source.id]) {
          piece.inputs.push_back(&source == &body ? inner : condition);
          body.outputs.push_back({builder.graph.values[piece.inputs.back()].name});
          if (&source == &body) piece.outputs.push_back(outer);
        }
      }
    }
    builder.graph.nodes.add(std::move(piece));
    partition_.parts[part].whole_nodes.add(id);
  }

  // The part's own id for a tensor that it reads.
  ValueId obtain(ValueId value, uint32_t part) {
    PartBuilder& builder = builders_[part];
    if (const auto found = builder.own_ids.find(value); found != builder.own_ids.end()) return found->second;
    const ValueId own = add_value(value, part);
    const Source& source = sources_[value];
    const Terminal to{part, static_cast<uint32_t>(builder.graph.inputs.size())};
    if (source.input) {
      builder.graph.inputs.push_back({own, whole_.inputs[*source.input].port});
      partition_.crossings.push_back({{Terminal::kCaller, *source.input}, to});
    } else if (source.part) {
      builder.graph.inputs.push_back({own, {builder.graph.values[own].name = port_name(value)}, true});
      partition_.crossings.push_back({offer(value, *source.part), to});
    }
    return own;
  }

  const Plan& plan_;
  const Graph& whole_;
  Table<ValueId, BodyId> homes_;
  std::unordered_map<std::string_view, size_t> name_counts_;
  std::vector<PartBuilder> builders_;
  Table<ValueId, Source> sources_;
  Partition partition_;
};

}  // namespace

Partition unsplit(const Plan& plan) {
  Partition partition{{{.plan = plan}}};
  Part& part = partition.parts.front();
  for (const NodeId id : plan.graph->nodes.ids()) part.whole_nodes.add(id);
  for (const ValueId id : plan.graph->values.ids()) part.whole_values.add(id);
  for (uint32_t port = 0; port < plan.graph->inputs.size(); ++port)
    partition.crossings.push_back({{Terminal::kCaller, port}, {0, port}});
  for (uint32_t port = 0; port < plan.graph->outputs.size(); ++port)
    partition.crossings.push_back({{0, port}, {Terminal::kCaller, port}});
  return partition;
}

Partition extract_parts(const Plan& plan, const Grouping& groups) {
  Extraction extraction(plan, groups.count);
  for (const NodeId id : groups.group_of.ids()) extraction.add_node(id, groups.group_of[id]);
  return std::move(extraction).finish();
}

}  // namespace cuelight
