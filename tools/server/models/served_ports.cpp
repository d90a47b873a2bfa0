#include "server/models/served_ports.h"

#include <fmt/format.h>

#include "cuelight/runtime/support/printable.h"
#include "server/limits.h"
#include "server/models/classification.h"
#include "server/protocol/tensors.h"
#include "server/text_file.h"

namespace cuelight::server {
namespace {

constexpr int64_t kAnySize = -1;

bool can_be_carried(const Port& port) {
  return !port.is_sequence && !port.map_keys && port.dtype && !datatype_name(*port.dtype).empty();
}

std::optional<Shape> shape_of_port(const Port& port) {
  if (!port.dims) return std::nullopt;
  Shape shape;
  for (const Dim& dim : *port.dims) shape.push_back(dim.is_fixed() ? dim.min : kAnySize);
  return shape;
}

bool shapes_agree(const Shape& one, const Shape& other) {
  return std::ranges::equal(one, other,
                            [](int64_t a, int64_t b) { return a == b || a == kAnySize || b == kAnySize; });
}

// The open sizes of `from` go to those of `to`, in order.
Result<Tensor> reshaped_as(const Tensor& tensor, const Shape& from, Shape to) {
  auto open = to.begin();
  for (size_t axis = 0; axis < std::min(from.size(), tensor.shape().size()); ++axis) {
    if (from[axis] == kAnySize && (open = std::find(open, to.end(), kAnySize)) != to.end())
      *open = tensor.shape()[axis];
  }
  if (check_limits({tensor.dtype(), to}) && element_count(to) == tensor.size())
    return tensor.reshaped(std::move(to));
  return invalid("its shape {} cannot be reshaped to {}", to_string(tensor.shape()), to_string(to));
}

}  // namespace

template <class Config>
Result<ServedPorts::Served> ServedPorts::configured(const Config& given, std::span<const Port> ports) const {
  const auto port = std::ranges::find(ports, given.name(), &Port::name);
  if (port == ports.end()) return invalid("the model has none of that name");
  if (!can_be_carried(*port)) return unsupported("the protocol cannot carry {}", type_text(*port));
  if (given.data_type() != inference::TYPE_INVALID && dtype_of(given.data_type()) != port->dtype)
    return invalid("it is configured as {}, but the model has {}",
                   inference::DataType_Name(given.data_type()), type_text(*port));
  const auto with_batch = [&](const auto& sizes) {
    Shape shape(most_rows_ > 0, kAnySize);
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    return shape;
  };
  Served served{port->name, static_cast<size_t>(port - ports.begin()), *port->dtype, shape_of_port(*port)};
  served.is_optional = !port->is_required();
  if (given.dims().empty() && !given.has_reshape()) return served;
  const Shape own = with_batch(given.has_reshape() ? given.reshape().shape() : given.dims());
  if (served.shape && !served.shape->empty() && !shapes_agree(own, *served.shape))
    return invalid("it is configured as {}, but the model has {}", to_string(own), type_text(*port));
  served.shape = with_batch(given.dims());
  if (given.has_reshape()) served.own_shape = own;
  return served;
}

Result<ServedPorts> ServedPorts::create(std::span<const Port> inputs, std::span<const Port> outputs,
                                        const std::filesystem::path& folder, inference::ModelConfig& config) {
  ServedPorts ports;
  ports.most_rows_ = config.max_batch_size();
  const bool says_nothing = config.platform().empty() && config.backend().empty() && config.name().empty() &&
                            config.input().empty() && config.output().empty();
  const auto add = [&](const auto& given, std::string_view role, std::span<const Port> own,
                       std::vector<Served>& to) -> Status {
    Result<Served> served =
        find(to, role, given.name()) ? invalid("it is listed twice") : ports.configured(given, own);
    if (!served) return within(fmt::format("{} '{}'", role, printable(given.name())), served.error());
    to.push_back(std::move(*served));
    return {};
  };
  const auto& controls = config.sequence_batching().control_input();
  for (const Port& input : inputs) {
    const auto is_it = [&](const auto& listed) { return listed.name() == input.name; };
    if (std::ranges::none_of(config.input(), is_it) && std::ranges::none_of(controls, is_it) &&
        (input.is_required() || can_be_carried(input)))
      config.add_input()->set_name(input.name);
  }
  for (const Port& output : config.output().empty() ? outputs : std::span<const Port>())
    can_be_carried(output) ? config.add_output()->set_name(output.name)
                           : ports.left_out_.push_back(output.name);
  if (config.output().empty()) return unsupported("the protocol can carry none of its outputs");
  for (const auto& input : config.input()) CUELIGHT_TRY(add(input, "input", inputs, ports.inputs_));
  for (const auto& output : config.output()) {
    CUELIGHT_TRY(add(output, "output", outputs, ports.outputs_));
    if (output.label_filename().empty()) continue;
    CUELIGHT_ASSIGN(ports.outputs_.back().labels, read_lines(folder / output.label_filename()));
  }
  const auto has_batch = [](const Served& port) {
    return port.shape && port.shape->size() > 1 && port.shape->front() == kAnySize;
  };
  ports.has_rows_ = ports.most_rows_ > 0 || (says_nothing && std::ranges::all_of(ports.inputs_, has_batch) &&
                                             std::ranges::all_of(ports.outputs_, has_batch));
  ports.complete(config);
  return ports;
}

void ServedPorts::complete(inference::ModelConfig& config) const {
  if (has_rows_ && most_rows_ == 0) config.set_max_batch_size(kMostJoinedRows);
  const auto fill = [&](const Served& port, auto& out) {
    const Shape shape = port.shape.value_or(Shape(1 + has_rows_, kAnySize));
    out.set_data_type(config_type_of(port.dtype));
    out.mutable_dims()->Assign(shape.begin() + (has_rows_ && !shape.empty()), shape.end());
  };
  for (int index = 0; index < config.input_size(); ++index) {
    fill(inputs_[index], *config.mutable_input(index));
    config.mutable_input(index)->set_optional(inputs_[index].is_optional);
  }
  for (int index = 0; index < config.output_size(); ++index)
    fill(outputs_[index], *config.mutable_output(index));
}

void ServedPorts::describe(inference::ModelMetadata& metadata) const {
  const auto fill = [](const Served& port, inference::ModelMetadata::Tensor& out) {
    const Shape shape = port.shape.value_or(Shape{kAnySize});
    out.set_name(port.name);
    out.set_datatype(std::string(datatype_name(port.dtype)));
    out.mutable_shape()->Add(shape.begin(), shape.end());
  };
  for (const Served& input : inputs_) fill(input, *metadata.add_inputs());
  for (const Served& output : outputs_) fill(output, *metadata.add_outputs());
}

Result<const ServedPorts::Served*> ServedPorts::find(std::span<const Served> ports, std::string_view role,
                                                     std::string_view name) {
  if (const auto found = std::ranges::find(ports, name, &Served::name); found != ports.end()) return &*found;
  constexpr size_t kLongestList = 400;
  std::string names;
  for (const Served& port : ports) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  return invalid("the model has no {} '{}'; it has {}", role, printable(name),
                 names.empty() ? "none" : printable(names, kLongestList));
}

Result<Tensor> ServedPorts::adapted(const Served& port, const Tensor& input) const {
  if (input.dtype() != port.dtype)
    return invalid("it is {}, but the model takes {}", datatype_name(input.dtype()),
                   datatype_name(port.dtype));
  // The runtime takes any shape for an input that is declared with no axes.
  if (port.shape && !port.shape->empty() && !shapes_agree(input.shape(), *port.shape))
    return invalid("it has shape {}, but the model takes {}", to_string(input.shape()),
                   to_string(*port.shape));
  if (most_rows_ > 0 && !input.shape().empty() && input.shape()[0] > most_rows_)
    return invalid("it has {} rows, and max_batch_size is {}", input.shape()[0], most_rows_);
  return port.own_shape ? reshaped_as(input, *port.shape, *port.own_shape) : input;
}

Status ServedPorts::adapt(InferRequest& request) const {
  for (auto& [name, tensor] : request.inputs) {
    CUELIGHT_ASSIGN(const Served* port, find(inputs_, "input", name));
    Result<Tensor> own = adapted(*port, tensor);
    if (!own) return within(fmt::format("input '{}'", printable(name)), own.error());
    tensor = std::move(*own);
  }
  for (const WantedOutput& output : request.outputs) {
    CUELIGHT_TRY(find(outputs_, "output", output.name));
    if (std::ranges::count(request.outputs, output.name, &WantedOutput::name) > 1)
      return invalid("output '{}' is asked for twice", printable(output.name));
  }
  return {};
}

Result<std::vector<InferResponse::Output>> ServedPorts::select(std::span<const Tensor> outputs,
                                                               std::span<const WantedOutput> wanted,
                                                               bool are_binary) const {
  std::vector<InferResponse::Output> selected;
  for (size_t place = 0; place < (wanted.empty() ? outputs_.size() : wanted.size()); ++place) {
    const Served& port = wanted.empty() ? outputs_[place] : **find(outputs_, "output", wanted[place].name);
    Result<Tensor> tensor = outputs[port.index];
    if (!is_element_type(tensor->dtype())) continue;  // An optional that is empty.
    if (port.own_shape) tensor = reshaped_as(*tensor, *port.own_shape, *port.shape);
    if (tensor && !wanted.empty() && wanted[place].classes > 0)
      tensor = classify(*tensor, has_rows_, wanted[place].classes, port.labels);
    if (!tensor) return within(fmt::format("output '{}'", printable(port.name)), tensor.error());
    selected.push_back({port.name, std::move(*tensor),
                        wanted.empty() ? are_binary : wanted[place].is_binary.value_or(are_binary)});
  }
  return selected;
}

}  // namespace cuelight::server
