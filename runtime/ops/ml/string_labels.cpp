#include "cuelight/runtime/ops/ml/string_labels.h"

#include <numeric>
#include <utility>

#include "cuelight/runtime/ops/ml/features.h"

namespace cuelight {
namespace {

// The attribute for a classifier's integer labels. Empty for any other operator.
std::string_view integer_labels_attribute(const Node& node) {
  if (node.op == "ai.onnx.ml.LinearClassifier" || node.op == "ai.onnx.ml.SVMClassifier")
    return "classlabels_ints";
  return node.op == "ai.onnx.ml.TreeEnsembleClassifier" ? "classlabels_int64s" : "";
}

bool has_string_labels(const Node& node) {
  return !integer_labels_attribute(node).empty() &&
         !attribute_list<std::string>(node.attributes, "classlabels_strings").empty();
}

// Returns the strings.
std::vector<std::string> number_the_labels(Node& node, std::vector<int64_t>& places) {
  auto labels = node.attributes.get<std::vector<std::string>>("classlabels_strings", {});
  places.resize(labels.size());
  std::iota(places.begin(), places.end(), 0);
  const std::string_view name = integer_labels_attribute(node);
  std::erase_if(node.attributes.all, [&](const Attribute& attribute) {
    return attribute.name == name || attribute.name == "classlabels_strings";
  });
  node.attributes.all.push_back({std::string(name), places});
  return labels;
}

}  // namespace

void split_string_labels(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, has_string_labels)) return;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool is_split = has_string_labels(node);
    Node& classifier = graph.nodes[graph.nodes.add(std::move(node))];
    if (!is_split) continue;
    std::vector<int64_t> places;
    std::vector<std::string> labels = number_the_labels(classifier, places);
    const ValueId output = classifier.outputs[0];
    if (output == kNoValue) continue;
    classifier.outputs[0] = graph.values.add({graph.values[output].name + "/index"});
    // Trees with a single label may give the index 1.
    std::string last = labels.back();
    graph.nodes.add({.name = classifier.name + "/labels",
                     .op = "ai.onnx.ml.LabelEncoder",
                     .opset = 2,
                     .inputs = {classifier.outputs[0]},
                     .outputs = {output},
                     .attributes = {{{"keys_int64s", std::move(places)},
                                     {"values_strings", std::move(labels)},
                                     {"default_string", std::move(last)}}},
                     .within = classifier.within});
  }
}

}  // namespace cuelight
