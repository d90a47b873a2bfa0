#include "cuelight/runtime/images/rewrite.h"

#include "cuelight/runtime/images/configuration.h"
#include "cuelight/runtime/ops/image/preprocess.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// A rank counts the required inputs, as old models list all their weights among the others.
Result<size_t> related_input(const Graph& graph, const ImageBlock& block) {
  std::vector<size_t> ports;
  std::vector<std::string_view> names;
  for (size_t port = 0; port < graph.inputs.size(); ++port) {
    if (graph.inputs[port].port.has_default || !graph.inputs[port].port.is_tensor()) continue;
    ports.push_back(port);
    names.push_back(graph.inputs[port].port.name);
  }
  int64_t rank = block.input_rank.value_or(0);
  if (const std::optional<std::string>& name = block.input_name) {
    rank = std::ranges::find(names, *name) - names.begin();
    if (rank == std::ssize(names))
      return invalid("related_input_name '{}' is no required input of the model{}", printable(*name),
                     did_you_mean(*name, names));
    if (block.input_rank.value_or(rank) != rank) {
      return invalid("related_input_name '{}' is input {}, but related_input_rank is {}; keep one of them",
                     printable(*name), rank, *block.input_rank);
    }
  }
  if (rank >= std::ssize(ports))
    return invalid("related_input_rank is {}, which counts from 0, but the model has {} required input{}",
                   rank, ports.size(), ports.size() == 1 ? "" : "s");
  return ports[rank];
}

// Where both fit, ONNX's own order wins.
Result<bool> has_channels_last(const Port& port) {
  if (port.dtype != DType::kFloat32 && port.dtype != DType::kFloat16)
    return unsupported("it is {}, but preprocessing makes only float32 and float16", type_text(port));
  const auto holds_channels = [&](size_t axis) {
    if (!port.dims || port.dims->size() != 4) return false;
    const Dim& dim = (*port.dims)[axis];
    return dim.is_fixed() && (dim.min == 1 || dim.min == 3);
  };
  if (holds_channels(1) || holds_channels(3)) return !holds_channels(1);
  return invalid(
      "it is {}, but must be [batch,channels,height,width] or [batch,height,width,channels], with 1 or 3 "
      "channels; if they are open, fix them with the input shape option, such as \"{}:-1,3,-1,-1\"",
      type_text(port), printable(port.name));
}

Result<std::vector<Dim>> source_dims(const ImageInput& input, bool has_gears) {
  const ImageTarget target = target_of(input);
  std::vector<Dim> dims = {{has_gears ? input.max_src_image_size : 1, input.max_src_image_size}};
  if (!input.is_dynamic()) {
    CUELIGHT_ASSIGN(dims, pixel_dims(input.settings, target));
  } else if (!target.height.is_fixed() || !target.width.is_fixed()) {
    return invalid(
        "it is {}, but aipp_mode: dynamic needs its height and width; fix them with the input shape option",
        type_text(input.original));
  }
  dims.insert(dims.begin(), input.original.dims->front());
  return dims;
}

// Of the pixels that make a tensor of this shape.
Result<Shape> source_shape(ImageInput input, const Shape& shape) {
  if (shape.size() != input.original.dims->size()) return invalid("it does not have four axes");
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (*input.original.dims)[axis] = {shape[axis], shape[axis]};
  CUELIGHT_ASSIGN(const std::vector<Dim> dims, source_dims(input, true));
  Shape source;
  for (const Dim& dim : dims) {
    if (!dim.is_fixed()) return invalid("a gear has one shape, so set src_image_size_w and src_image_size_h");
    source.push_back(dim.min);
  }
  return source;
}

template <class Items>
std::string unused_name(const Items& items, std::string name) {
  while (std::ranges::count(items, name, &Items::value_type::name)) name += '_';
  return name;
}

Status preprocess_input(Graph& graph, std::vector<Gear>& gears, size_t port, const ImageBlock& block) {
  const GraphPort original = graph.inputs[port];
  const std::string& name = original.port.name;
  ImageInput input{
      .original = original.port, .settings = block.settings, .max_src_image_size = block.max_src_image_size};
  if (block.is_dynamic) input.settings_input = unused_name(graph.values, name + "_settings");
  CUELIGHT_ASSIGN(input.channels_last, has_channels_last(original.port));
  CUELIGHT_ASSIGN(std::vector<Dim> dims, source_dims(input, !gears.empty()));
  const int64_t keys = std::ssize(image_keys());
  for (Gear& gear : gears) {
    if (!gear[port]) return invalid("a gear has no shape for it");
    Result<Shape> source = source_shape(input, *gear[port]);
    if (!source) return within("gear " + to_string(*gear[port]), source.error());
    if (block.is_dynamic) gear.emplace_back(Shape{source->front(), keys});
    gear[port] = std::move(*source);
  }

  Node node{.name = unused_name(graph.nodes, name + "_preprocess"),
            .op = std::string(kPreprocessOp),
            .opset = 1,
            .outputs = {original.value},
            .attributes = preprocess_attributes(input)};
  graph.values[original.value].name = unused_name(graph.values, name + "_preprocessed");
  node.inputs.push_back(graph.values.add({name}));
  const Dim records{1, std::max<int64_t>(dims[0].max, 1)};
  graph.inputs[port] = {node.inputs[0], {name, DType::kUint8, std::move(dims)}};
  if (block.is_dynamic) {
    node.inputs.push_back(graph.values.add({input.settings_input}));
    graph.inputs.push_back(
        {node.inputs[1], {input.settings_input, DType::kFloat64, std::vector<Dim>{records, {keys, keys}}}});
  }
  graph.nodes.insert(graph.nodes.begin(), std::move(node));
  return {};
}

}  // namespace

Status add_preprocessing(Graph& graph, std::vector<Gear>& gears, const std::filesystem::path& path) {
  if (path.empty()) return {};
  if (std::ranges::count(graph.nodes, kPreprocessOp, &Node::op))
    return invalid("it already has image preprocessing; leave out '{}', or give it with the ONNX model",
                   path.string());
  CUELIGHT_ASSIGN(const std::vector<ImageBlock> blocks, read_image_blocks(path));
  const auto place = [&](const ImageBlock& block) {
    return fmt::format("{}: line {}", path.string(), block.line);
  };

  // All are found first, as the settings that a block adds are no input for another.
  std::vector<const ImageBlock*> by_port(graph.inputs.size());
  for (const ImageBlock& block : blocks) {
    const Result<size_t> port = related_input(graph, block);
    if (!port) return within(place(block), port.error());
    if (by_port[*port]) {
      return invalid(
          "{}: input '{}' already has the aipp_op of line {}; set related_input_rank or related_input_name",
          place(block), printable(graph.inputs[*port].port.name), by_port[*port]->line);
    }
    by_port[*port] = &block;
  }
  for (size_t port = 0; port < by_port.size(); ++port) {
    if (!by_port[port]) continue;
    if (const Status added = preprocess_input(graph, gears, port, *by_port[port]); !added) {
      return within(
          fmt::format("{}: input '{}'", place(*by_port[port]), printable(graph.inputs[port].port.name)),
          added.error());
    }
  }
  return {};
}

Result<std::vector<ImageInput>> find_image_inputs(const Graph& graph) {
  Table<ValueId, const Node*> readers(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.op == kPreprocessOp) readers[node.inputs[0]] = &node;
  }
  std::vector<ImageInput> inputs;
  for (const GraphPort& port : graph.inputs) {
    const Node* node = readers[port.value];
    if (!node) continue;
    Result<ImageInput> input = read_preprocess_attributes(node->attributes);
    if (!input) return within(describe(*node), input.error());
    input->name = input->original.name = port.port.name;
    if (node->inputs.size() > 1 && node->inputs[1] != kNoValue)
      input->settings_input = graph.values[node->inputs[1]].name;
    inputs.push_back(std::move(*input));
  }
  return inputs;
}

}  // namespace cuelight
