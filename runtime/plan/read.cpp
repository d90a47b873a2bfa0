#include <capnp/serialize.h>

#include <cstring>
#include <functional>

#include "cuelight/runtime/custom/registry.h"
#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/plan/header.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/plan/schedule_wire.h"
#include "cuelight/runtime/support/wire_lists.h"

namespace cuelight {
namespace {

// The weight that a stored tensor's offset stands for. Its type is within the limits.
using FindWeight = std::function<Result<Tensor>(TensorType type, uint64_t offset)>;

Result<Tensor> read_weight(stored::Tensor::Reader in, const FindWeight& find_weight) {
  const std::optional<DType> dtype = dtype_from_stored(in.getDtype());
  if (!dtype || !is_element_type(*dtype))
    return invalid("a weight has the unknown element type {}", in.getDtype());
  TensorType type{*dtype, read_numbers<int64_t>(in.getShape())};
  CUELIGHT_TRY(check_limits(type));
  return find_weight(std::move(type), in.getOffset());
}

Result<AttributeValue> read_attribute(stored::Attribute::Reader in, const FindWeight& find_weight) {
  switch (in.which()) {
    case stored::Attribute::INTEGER:
      return in.getInteger();
    case stored::Attribute::REAL:
      return in.getReal();
    case stored::Attribute::TEXT:
      return from_wire(in.getText());
    case stored::Attribute::INTEGERS:
      return read_numbers<int64_t>(in.getIntegers());
    case stored::Attribute::REALS:
      return read_numbers<float>(in.getReals());
    case stored::Attribute::TENSOR:
      return read_weight(in.getTensor(), find_weight);
    case stored::Attribute::TEXTS:
      return read_texts(in.getTexts());
  }
  return invalid("attribute '{}' is of an unknown kind", from_wire(in.getName()));
}

Result<std::vector<GraphPort>> read_ports(capnp::List<stored::Port>::Reader list, const Graph& graph) {
  std::vector<GraphPort> ports;
  for (const auto in : list) {
    const auto value = static_cast<ValueId>(in.getValue());
    if (!graph.values.has(value)) return invalid("an input or output names no tensor");
    Port port{.name = graph.values[value].name,
              .dtype = dtype_from_onnx(in.getDtype()),
              .has_default = in.getHasDefault(),
              .is_sequence = in.getIsSequence(),
              .is_optional = in.getIsOptional(),
              .map_keys = dtype_from_onnx(in.getMapKeys())};
    if (in.hasDims()) {
      port.dims.emplace();
      for (const auto dim : in.getDims())
        port.dims->push_back({dim.getMin(), dim.getMax(), from_wire(dim.getSymbol())});
    }
    ports.push_back({value, std::move(port), in.getIsInternal()});
  }
  return ports;
}

Result<Body> read_body(stored::Node::Body::Reader in, const Graph& graph) {
  Body body{BodyId{in.getId()}, from_wire(in.getName()), read_numbers<ValueId>(in.getInputs())};
  CUELIGHT_ASSIGN(const std::vector<GraphPort> outputs, read_ports(in.getOutputs(), graph));
  std::ranges::transform(outputs, std::back_inserter(body.outputs), &GraphPort::port);
  return body;
}

Result<Graph> read_stored_graph(stored::Graph::Reader in, const FindWeight& find_weight) {
  Graph graph{.name = from_wire(in.getName())};
  for (const auto stored : in.getValues()) {
    Value& value = graph.values.emplace_back(Value{from_wire(stored.getName())});
    value.decides_shape = stored.getDecidesShape();
    if (stored.hasConstant()) {
      CUELIGHT_ASSIGN(value.constant, read_weight(stored.getConstant(), find_weight));
    }
  }
  for (const auto stored : in.getNodes()) {
    Node& node = graph.nodes.emplace_back(Node{from_wire(stored.getName()), from_wire(stored.getOp()),
                                               stored.getOpset(), read_numbers<ValueId>(stored.getInputs()),
                                               read_numbers<ValueId>(stored.getOutputs())});
    node.within = BodyId{stored.getWithin()};
    node.stage = stored.getStage();
    node.custom_rule = unresolved_rule(node.op);
    for (const auto body : stored.getBodies()) {
      CUELIGHT_ASSIGN(node.bodies.emplace_back(), read_body(body, graph));
    }
    for (const auto attribute : stored.getAttributes()) {
      CUELIGHT_ASSIGN(AttributeValue value, read_attribute(attribute, find_weight));
      node.attributes.all.push_back({from_wire(attribute.getName()), std::move(value)});
    }
  }
  CUELIGHT_ASSIGN(graph.inputs, read_ports(in.getInputs(), graph));
  CUELIGHT_ASSIGN(graph.outputs, read_ports(in.getOutputs(), graph));
  for (const auto entry : in.getMetadata())
    graph.metadata[from_wire(entry.getKey())] = from_wire(entry.getValue());
  return graph;
}

ScheduleOptions read_scheduling(stored::Scheduling::Reader in) {
  using Action = ScheduleOptions::StrictCheck::Action;
  ScheduleOptions options{.streams = in.getStreams(), .super_kernels = in.getSuperKernels()};
  for (const auto scope : in.getScopes())
    options.scopes.push_back({from_wire(scope.getName()), from_wire(scope.getPattern())});
  for (const auto check : in.getStrictChecks()) {
    options.strict_checks.push_back(
        {from_wire(check.getScope()), check.getAborts() ? Action::kAbort : Action::kBypass});
  }
  for (const auto limit : in.getCoreLimits())
    options.core_limits.push_back({from_wire(limit.getPattern()), limit.getCores()});
  return options;
}

Result<std::vector<Gear>> read_gears(capnp::List<stored::Gear>::Reader list, const Graph& graph) {
  if (list.size() > kMostGears) return invalid("it has {} gears", list.size());
  std::vector<Gear> gears;
  for (const auto in : list) {
    Gear& gear = gears.emplace_back();
    for (const auto input : in.getInputs())
      gear.push_back(input.hasShape() ? std::optional(read_numbers<int64_t>(input.getShape()))
                                      : std::nullopt);
    if (const Status sound = check_gear(graph, gear); !sound) return within("a gear", sound.error());
  }
  return gears;
}

Result<PlanHeader> read_header(std::span<const std::byte> bytes) {
  PlanHeader header;
  if (bytes.size() < sizeof header) return invalid("the plan is truncated: it ends within its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version > PlanHeader::kVersion) {
    return unsupported(
        "the plan has the newer format version {}, and this cuelight reads up to {}; upgrade, or compile the "
        "model again",
        header.version, PlanHeader::kVersion);
  }
  if (bytes.size() < header.file_bytes) {
    return invalid("the plan is truncated: it has {} of {} bytes", bytes.size(), header.file_bytes);
  }
  const std::span<const std::byte> rest = bytes.subspan(sizeof header);
  if (header.checksum != header.checksum_with({&rest, 1})) {
    return invalid("the plan is corrupt: its checksum does not match; copy or compile it again");
  }
  return header;
}

Result<Plan> read_plan_message(std::span<const std::byte> bytes, const FindWeight& find_weight) {
  const size_t words = bytes.size() / sizeof(capnp::word);
  try {
    // Each word is read once; a message that takes more is pointing into itself.
    capnp::FlatArrayMessageReader message({reinterpret_cast<const capnp::word*>(bytes.data()), words},
                                          {.traversalLimitInWords = 2 * words});
    const auto root = message.getRoot<stored::Plan>();
    CUELIGHT_ASSIGN(Graph graph, read_stored_graph(root.getGraph(), find_weight));
    Plan plan{.graph = std::make_shared<Graph>(std::move(graph)),
              .options = {root.getFuse(), root.getRoundEachNode(), read_scheduling(root.getScheduling()),
                          root.getBfloat16Products() ? Precision::kBfloat16 : Precision::kOfModel}};
    CUELIGHT_ASSIGN(plan.options.gears, read_gears(root.getGears(), *plan.graph));
    for (const auto schedule : root.getSchedules()) plan.schedules.push_back(read_schedule(schedule));
    return plan;
  } catch (const kj::Exception& exception) {
    return invalid("{}", exception.getDescription().cStr());
  }
}

Result<Plan> read_contents(const Tensor& file, uint64_t message_bytes) {
  const auto owner = std::make_shared<Tensor>(file);
  const std::span<const std::byte> rest = file.bytes().subspan(sizeof(PlanHeader));
  const uint64_t padding = -message_bytes % kTensorAlignment;
  if (message_bytes > rest.size() || padding > rest.size() - message_bytes)
    return invalid("its message overruns the file");
  const std::span<const std::byte> weights = rest.subspan(message_bytes + padding);
  return read_plan_message(rest.first(message_bytes),
                           [&](TensorType type, uint64_t offset) -> Result<Tensor> {
                             if (offset % kTensorAlignment || offset > weights.size() ||
                                 type.byte_size() > weights.size() - offset)
                               return invalid("a weight is misaligned or lies outside the file");
                             return Tensor::at_start_of(std::move(type), weights.subspan(offset), owner);
                           });
}

bool is_aligned_to(const Tensor& tensor, size_t alignment) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % alignment == 0;
}

Result<Plan> read_skeleton_contents(const PlanSkeleton& skeleton) {
  if (!is_aligned_to(skeleton.message, sizeof(capnp::word))) return invalid("its message is misaligned");
  return read_plan_message(skeleton.message.bytes(), [&](TensorType type, uint64_t place) -> Result<Tensor> {
    if (place >= skeleton.weights.size())
      return invalid("it names weight {}, and has {}", place, skeleton.weights.size());
    const Tensor& weight = skeleton.weights[place];
    if (type.dtype != DType::kString && weight.bytes().size() != type.byte_size())
      return invalid("weight {} has {} bytes, but is {}", place, weight.bytes().size(), to_string(type));
    if (!is_aligned_to(weight, size_of(type.dtype))) return invalid("weight {} is misaligned", place);
    return Tensor::view_of(std::move(type), weight.bytes(), std::make_shared<Tensor>(weight));
  });
}

Result<Plan> checked_plan(Result<Plan> plan, InputTypes input_types) {
  if (!plan) return within("the plan is corrupt", plan.error());
  CUELIGHT_TRY(check_graph(*plan->graph, input_types));
  return plan;
}

Result<Plan> read_snapshot(const Snapshot& file, InputTypes input_types) {
  CUELIGHT_ASSIGN(const PlanHeader header, read_header(file.bytes.bytes()));
  Result<Plan> plan = read_contents(file.bytes, header.message_bytes);
  if (plan && file.mapping) plan->weight_files = {file.mapping};
  return checked_plan(std::move(plan), input_types);
}

}  // namespace

StoredSchedule read_schedule(stored::Schedule::Reader in) {
  Placement placement{.device_cores = in.getDeviceCores(),
                      .stream_count = in.getStreamCount(),
                      .offsets = read_numbers<uint64_t, Table<BufferId, uint64_t>>(in.getOffsets()),
                      .arena_bytes = in.getArenaBytes()};
  for (const auto task : in.getTasks()) {
    placement.tasks.add({static_cast<StreamId>(task.getStream()), static_cast<LaunchId>(task.getLaunch()),
                         task.getCores(), read_numbers<StepId>(task.getWaits())});
  }
  for (const auto launch : in.getLaunches()) {
    placement.origins.add({from_wire(launch.getScope()), static_cast<Cut>(launch.getCut()),
                           static_cast<StepId>(launch.getObstacle())});
  }
  return {in.getProgramDigest(), std::move(placement)};
}

bool looks_like_plan(std::span<const std::byte> bytes) {
  return !bytes.empty() && std::memcmp(bytes.data(), PlanHeader::kMagic.data(),
                                       std::min(bytes.size(), PlanHeader::kMagic.size())) == 0;
}

Result<Plan> read_plan(const Snapshot& file) { return read_snapshot(file, InputTypes::kDeclared); }

Result<Plan> read_traced_plan(const Snapshot& file) { return read_snapshot(file, InputTypes::kMayBeOpen); }

Result<Plan> read_plan_in_memory(Tensor bytes) {
  if (!is_aligned_to(bytes, sizeof(capnp::word))) {
    CUELIGHT_ASSIGN(bytes, Tensor::copy_of(bytes.type(), bytes.bytes()));
  }
  return read_plan({std::move(bytes)});
}

Result<Plan> read_interface(const Tensor& message) {
  if (!is_aligned_to(message, sizeof(capnp::word))) return invalid("its message is misaligned");
  CUELIGHT_ASSIGN(Plan plan, read_plan_message(message.bytes(), [](TensorType type, uint64_t) {
                    return Tensor(std::move(type), nullptr);
                  }));
  if (!plan.graph->nodes.empty()) return invalid("it has nodes");
  CUELIGHT_TRY(check_types(*plan.graph, InputTypes::kDeclared));
  return plan;
}

Status check_same_ports(const Plan& before, const Plan& now) {
  const auto text_of = [](std::span<const GraphPort> ports, size_t index) {
    if (index >= ports.size()) return std::string("none");
    Port port = ports[index].port;
    for (Dim& dim : port.dims ? std::span(*port.dims) : std::span<Dim>())
      dim.symbol.clear();  // Only a label.
    return fmt::format("'{}' of {}{}", port.name, type_text(port), port.has_default ? " with a default" : "");
  };
  for (const auto& [role, side] :
       {std::pair("input", &Graph::inputs), std::pair("output", &Graph::outputs)}) {
    const std::span<const GraphPort> old_ports = *before.graph.*side, new_ports = *now.graph.*side;
    for (size_t index = 0; index < std::max(old_ports.size(), new_ports.size()); ++index) {
      if (text_of(old_ports, index) != text_of(new_ports, index))
        return invalid("{} {} was {}, and is {}", role, index, text_of(old_ports, index),
                       text_of(new_ports, index));
    }
  }
  return before.options.gears == now.options.gears ? Status() : invalid("its gears have changed");
}

Result<Plan> read_skeleton(const PlanSkeleton& skeleton) {
  return checked_plan(read_skeleton_contents(skeleton), InputTypes::kMayBeOpen);
}

}  // namespace cuelight
