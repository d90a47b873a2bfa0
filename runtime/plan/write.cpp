#include <capnp/message.h>
#include <capnp/serialize.h>

#include <functional>
#include <map>

#include "cuelight/runtime/plan/header.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/plan/schedule_wire.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/wire_lists.h"

namespace cuelight {
namespace {

// Puts a weight with the others, and gives the offset to store for it.
using PlaceWeight = std::function<uint64_t(const Tensor&)>;

void write_tensor(stored::Tensor::Builder out, const Tensor& tensor, const PlaceWeight& place_weight) {
  out.setDtype(static_cast<uint8_t>(tensor.dtype()));
  write_numbers(out.initShape(tensor.shape().size()), tensor.shape());
  out.setOffset(place_weight(tensor));
}

struct AttributeWriter {
  stored::Attribute::Builder out;
  const PlaceWeight& place_weight;

  void operator()(int64_t value) { out.setInteger(value); }
  void operator()(float value) { out.setReal(value); }
  void operator()(const std::string& value) { out.setText(to_wire(value)); }
  void operator()(const std::vector<int64_t>& values) {
    write_numbers(out.initIntegers(values.size()), values);
  }
  void operator()(const std::vector<float>& values) { write_numbers(out.initReals(values.size()), values); }
  void operator()(const Tensor& tensor) { write_tensor(out.initTensor(), tensor, place_weight); }
  void operator()(const std::vector<std::string>& values) {
    write_texts(out.initTexts(values.size()), values);
  }
};

void write_port(stored::Port::Builder out, const GraphPort& port) {
  out.setValue(index_of(port.value));
  out.setDtype(port.port.dtype ? static_cast<uint8_t>(*port.port.dtype) : 0);
  out.setHasDefault(port.port.has_default);
  out.setIsSequence(port.port.is_sequence);
  out.setIsOptional(port.port.is_optional);
  out.setMapKeys(port.port.map_keys ? static_cast<uint8_t>(*port.port.map_keys) : 0);
  out.setIsInternal(port.is_internal);
  if (!port.port.dims) return;
  write_each(out.initDims(port.port.dims->size()), *port.port.dims, [](auto stored, const Dim& dim) {
    stored.setMin(dim.min);
    stored.setMax(dim.max);
    stored.setSymbol(to_wire(dim.symbol));
  });
}

void write_bodies(stored::Node::Builder out, const Node& node) {
  write_each(out.initBodies(node.bodies.size()), node.bodies, [&](auto stored, const Body& body) {
    stored.setId(index_of(body.id));
    stored.setName(to_wire(body.name));
    write_numbers(stored.initInputs(body.inputs.size()), body.inputs);
    auto ports = stored.initOutputs(body.outputs.size());
    const std::span<const ValueId> values = node.outputs_of(body);
    for (unsigned index = 0; index < ports.size(); ++index)
      write_port(ports[index], {values[index], body.outputs[index]});
  });
}

void write_graph(stored::Graph::Builder out, const Graph& graph, const PlaceWeight& place_weight) {
  out.setName(to_wire(graph.name));
  write_each(out.initValues(graph.values.size()), graph.values, [&](auto stored, const Value& value) {
    stored.setName(to_wire(value.name));
    stored.setDecidesShape(value.decides_shape);
    if (value.constant) write_tensor(stored.initConstant(), *value.constant, place_weight);
  });
  write_each(out.initNodes(graph.nodes.size()), graph.nodes, [&](auto stored, const Node& node) {
    stored.setName(to_wire(node.name));
    stored.setOp(to_wire(node.op));
    stored.setOpset(node.opset);
    stored.setWithin(index_of(node.within));
    stored.setStage(node.stage);
    if (!node.bodies.empty()) write_bodies(stored, node);
    write_numbers(stored.initInputs(node.inputs.size()), node.inputs);
    write_numbers(stored.initOutputs(node.outputs.size()), node.outputs);
    write_each(stored.initAttributes(node.attributes.all.size()), node.attributes.all,
               [&](auto entry, const Attribute& attribute) {
                 entry.setName(to_wire(attribute.name));
                 std::visit(AttributeWriter{entry, place_weight}, attribute.value);
               });
  });
  write_each(out.initInputs(graph.inputs.size()), graph.inputs, write_port);
  write_each(out.initOutputs(graph.outputs.size()), graph.outputs, write_port);
  write_each(out.initMetadata(graph.metadata.size()), graph.metadata, [](auto stored, const auto& entry) {
    stored.setKey(to_wire(entry.first));
    stored.setValue(to_wire(entry.second));
  });
}

void write_gear(stored::Gear::Builder out, const Gear& gear) {
  write_each(out.initInputs(gear.size()), gear, [](auto stored, const std::optional<Shape>& shape) {
    if (shape) write_numbers(stored.initShape(shape->size()), *shape);
  });
}

void write_scheduling(stored::Scheduling::Builder out, const ScheduleOptions& options) {
  out.setStreams(options.streams.value_or(ScheduleOptions::kAutoStreams));
  out.setSuperKernels(options.super_kernels.value_or(true));
  write_each(out.initScopes(options.scopes.size()), options.scopes, [](auto stored, const auto& scope) {
    stored.setName(to_wire(scope.name));
    stored.setPattern(to_wire(scope.pattern));
  });
  write_each(out.initStrictChecks(options.strict_checks.size()), options.strict_checks,
             [](auto stored, const auto& check) {
               stored.setScope(to_wire(check.scope));
               stored.setAborts(check.action == ScheduleOptions::StrictCheck::Action::kAbort);
             });
  write_each(out.initCoreLimits(options.core_limits.size()), options.core_limits,
             [](auto stored, const auto& limit) {
               stored.setPattern(to_wire(limit.pattern));
               stored.setCores(limit.cores);
             });
}

kj::Array<capnp::word> write_plan_message(const Plan& plan, const PlaceWeight& place_weight) {
  capnp::MallocMessageBuilder message;
  auto root = message.initRoot<stored::Plan>();
  write_graph(root.initGraph(), *plan.graph, place_weight);
  root.setFuse(plan.options.fuse);
  root.setBfloat16Products(plan.options.precision == Precision::kBfloat16);
  root.setRoundEachNode(plan.options.round_each_node);
  write_scheduling(root.initScheduling(), plan.options.schedule);
  write_each(root.initSchedules(plan.schedules.size()), plan.schedules, write_schedule);
  write_each(root.initGears(plan.options.gears.size()), plan.options.gears, write_gear);
  return capnp::messageToFlatArray(message);
}

}  // namespace

void write_schedule(stored::Schedule::Builder out, const StoredSchedule& schedule) {
  const Placement& placement = schedule.placement;
  out.setProgramDigest(schedule.program_digest);
  out.setDeviceCores(placement.device_cores);
  write_each(out.initTasks(placement.tasks.size()), placement.tasks, [](auto stored, const Task& task) {
    stored.setStream(index_of(task.stream));
    stored.setLaunch(index_of(task.launch));
    stored.setCores(task.cores);
    write_numbers(stored.initWaits(task.waits.size()), task.waits);
  });
  write_each(out.initLaunches(placement.origins.size()), placement.origins,
             [](auto stored, const LaunchOrigin& origin) {
               stored.setScope(to_wire(origin.scope));
               stored.setCut(static_cast<stored::Schedule::Launch::Cut>(origin.cut));
               stored.setObstacle(index_of(origin.obstacle));
             });
  out.setStreamCount(placement.stream_count);
  write_numbers(out.initOffsets(placement.offsets.size()), placement.offsets);
  out.setArenaBytes(placement.arena_bytes);
}

EncodedPlan encode_plan(const Plan& plan) {
  struct Owned {
    PlanHeader header;
    kj::Array<capnp::word> words;
  };
  const auto owned = std::make_shared<Owned>();
  auto& [header, words] = *owned;
  WeightBlock weights;
  words = write_plan_message(plan, [&](const Tensor& weight) { return weights.add_once(weight.bytes()); });

  WeightBlock front;
  front.add(std::as_bytes(std::span(words.begin(), words.size())));
  std::vector<std::span<const std::byte>> pieces = front.pieces();
  pieces.insert(pieces.end(), weights.pieces().begin(), weights.pieces().end());

  header = {.file_bytes = sizeof(PlanHeader) + front.size() + weights.size(),
            .message_bytes = words.asBytes().size()};
  header.checksum = header.checksum_with(pieces);
  pieces.insert(pieces.begin(), std::as_bytes(std::span(&header, 1)));
  return {std::move(pieces), owned};
}

Status check_plan_destination(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return {};
  CUELIGHT_ASSIGN(const Tensor start, read_file(path, PlanHeader::kMagic.size()));
  if (start.size() == 0 || looks_like_plan(start.bytes())) return {};
  return invalid("the plan would replace '{}', which is not a plan; give it another name", path.string());
}

Status write_plan(const std::filesystem::path& path, const Plan& plan) {
  CUELIGHT_TRY(check_plan_destination(path));
  return write_file(path, encode_plan(plan).pieces);
}

Result<Tensor> encode_interface(const Plan& plan) {
  const Graph& whole = *plan.graph;
  Graph graph{
      .name = whole.name, .inputs = whole.inputs, .outputs = whole.outputs, .metadata = whole.metadata};
  for (GraphPort& input : graph.inputs) input.value = graph.values.add(whole.values[input.value]);
  for (GraphPort& output : graph.outputs) output.value = graph.values.add({output.port.name});
  CUELIGHT_ASSIGN(PlanSkeleton skeleton, encode_skeleton({std::make_shared<Graph>(std::move(graph)),
                                                          {.gears = plan.options.gears}}));
  return std::move(skeleton.message);
}

Result<PlanSkeleton> encode_skeleton(const Plan& plan) {
  PlanSkeleton skeleton;
  std::map<std::pair<const std::byte*, size_t>, uint64_t> places;  // A reshaped weight shares its bytes.
  const kj::Array<capnp::word> words = write_plan_message(plan, [&](const Tensor& weight) {
    const auto [place, is_new] = places.try_emplace({weight.data(), weight.bytes().size()}, places.size());
    if (is_new) skeleton.weights.push_back(weight);
    return place->second;
  });
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words.begin(), words.size()));
  CUELIGHT_ASSIGN(skeleton.message, Tensor::copy_of({DType::kUint8, {std::ssize(bytes)}}, bytes));
  return skeleton;
}

}  // namespace cuelight
