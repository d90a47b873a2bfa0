#include "diagnosis/graph_cutter.h"

#include <set>

#include "cuelight/runtime/onnx/export.h"

namespace cuelight::diagnosis {
namespace {

Port port_for(const std::string& name, const Tensor& tensor) {
  Port port{name, tensor.dtype(), std::vector<Dim>()};
  for (const int64_t size : tensor.shape()) port.dims->push_back({size, size});
  return port;
}

}  // namespace

Status write_case(const TestCase& test, const std::filesystem::path& folder) {
  const std::filesystem::path data = folder / "test_data_set_0";
  std::error_code error;
  std::filesystem::create_directory(data, error);
  if (error) return unavailable("cannot make {}: {}", data.string(), error.message());
  CUELIGHT_TRY(export_onnx(test.graph, folder / "model.onnx"));
  for (const auto& [kind, tensors] :
       {std::pair("input", &test.inputs), std::pair("output", &test.expected)}) {
    for (size_t index = 0; index < tensors->size(); ++index)
      CUELIGHT_TRY(create_tensor_file(data / fmt::format("{}_{}.pb", kind, index), (*tensors)[index]));
  }
  return {};
}

GraphCutter::GraphCutter(Graph graph)
    : graph_(without_random_keys(std::move(graph))),
      outermost_(graph_.nodes.size()),
      makers_(graph_.values.size(), kNoNode),
      reads_(graph_.nodes.size()),
      readers_(graph_.values.size()) {
  std::map<BodyId, NodeId> outermost_of_body;
  for (size_t index = graph_.nodes.size(); index-- > 0;) {  // A node comes after its bodies.
    const auto id = static_cast<NodeId>(index);
    const Node& node = graph_.nodes[id];
    outermost_[id] = node.within == kMainGraph ? id : outermost_of_body.at(node.within);
    for (const Body& body : node.bodies) {
      outermost_of_body[body.id] = outermost_[id];
      for (const ValueId input : body.inputs) makers_[input] = outermost_[id];
    }
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) makers_[output] = outermost_[id];
    }
  }
  for (const NodeId id : graph_.nodes.ids()) {
    for (const ValueId input : graph_.nodes[id].inputs) {
      if (input == kNoValue || makers_[input] == outermost_[id]) continue;
      reads_[outermost_[id]].push_back(input);
      readers_[input].push_back(outermost_[id]);
    }
  }
}

NodeSet GraphCutter::all_nodes() const {
  NodeSet nodes;
  for (const NodeId id : graph_.nodes.ids()) {
    if (outermost_[id] == id) nodes.push_back(id);
  }
  return nodes;
}

NodeSet GraphCutter::closed(const NodeSet& nodes, const TensorsByName& known) const {
  std::set<NodeId> all(nodes.begin(), nodes.end());
  for (NodeSet open = nodes; !open.empty();) {
    const NodeId id = open.back();
    open.pop_back();
    for (const ValueId value : reads_[id]) {
      const NodeId maker = makers_[value];
      if (maker != kNoNode && !known.contains(graph_.values[value].name) && all.insert(maker).second)
        open.push_back(maker);
    }
  }
  return {all.begin(), all.end()};
}

TestCase GraphCutter::cut(const NodeSet& nodes, const TensorsByName& known, bool needs_answers) const {
  const auto is_inside = [&](NodeId id) { return std::ranges::binary_search(nodes, id); };
  TestCase test{{.name = graph_.name, .values = graph_.values}};
  Graph& piece = test.graph;
  if (const auto version = graph_.metadata.find("ir_version"); version != graph_.metadata.end())
    piece.metadata.insert(*version);
  for (const NodeId id : graph_.nodes.ids()) {
    if (is_inside(outermost_[id])) piece.nodes.add(graph_.nodes[id]);
  }
  std::set<ValueId> fed;
  for (const NodeId id : nodes) {
    for (const ValueId value : reads_[id]) {
      const std::string& name = graph_.values[value].name;
      const auto input = std::ranges::find(graph_.inputs, value, &GraphPort::value);
      const bool is_weight = makers_[value] == kNoNode && input == graph_.inputs.end();
      if (is_weight || is_inside(makers_[value]) || !fed.insert(value).second) continue;
      const auto tensor = known.find(name);
      if (tensor == known.end() && graph_.values[value].constant) continue;  // Its default stands.
      const Tensor given = tensor == known.end() ? nothing() : tensor->second;
      const bool is_tensor = input == graph_.inputs.end() || input->port.is_tensor();
      piece.values[value].constant.reset();
      piece.inputs.push_back({value, is_tensor ? port_for(name, given) : input->port});
      test.inputs.push_back({name, given});
    }
    for (const ValueId value : graph_.nodes[id].outputs) {
      if (value == kNoValue) continue;
      // What stays hidden in the model stays so here, so that the nodes fuse alike.
      if (!readers_[value].empty() && std::ranges::all_of(readers_[value], is_inside) &&
          std::ranges::count(graph_.outputs, value, &GraphPort::value) == 0)
        continue;
      const std::string& name = graph_.values[value].name;
      if (const auto answer = known.find(name); answer != known.end()) {
        piece.outputs.push_back({value, port_for(name, answer->second)});
        test.expected.push_back({name, answer->second});
      } else if (!needs_answers) {
        const auto declared = std::ranges::find(graph_.outputs, value, &GraphPort::value);
        piece.outputs.push_back({value, declared == graph_.outputs.end() ? Port{name} : declared->port});
      }
    }
  }
  if (test.expected.size() != piece.outputs.size()) test.expected.clear();
  return test;
}

}  // namespace cuelight::diagnosis
