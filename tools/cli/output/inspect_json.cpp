#include "output/inspection.h"
#include "output/tensor_report.h"

namespace cuelight::cli {
namespace {

// An open size is its symbol, or null if it has none.
Json port_json(const Port& port) {
  std::vector<Json> shape;
  for (const Dim& dim : port.dims.value_or(std::vector<Dim>())) {
    shape.push_back(dim.is_fixed() ? Json(dim.min) : text_or_null(dim.symbol));
  }
  return Json::object({{"name", port.name},
                       {"type", type_text(port)},
                       {"dtype", port.dtype ? Json(name_of(*port.dtype)) : Json()},
                       {"shape", port.dims ? Json(shape) : Json()},
                       {"has_default", port.has_default}});
}

// The types are beside the ports, or there are none.
Json typed_ports_json(const std::vector<Port>& ports, const std::vector<TensorType>& types) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(types.size());
  for (const TensorType& type : types) tensors.push_back({ports[tensors.size()].name, Tensor(type, nullptr)});
  return types_json(tensors);
}

std::vector<Json> gears_json(const ModelInfo& model) {
  std::vector<Json> gears;
  for (const GearInfo& gear : model.gears) {
    gears.push_back(Json::object({{"inputs", typed_ports_json(model.inputs, gear.inputs)},
                                  {"outputs", typed_ports_json(model.outputs, gear.outputs)}}));
  }
  return gears;
}

Json step_json(const StepInfo& step) {
  return Json::object({{"kernel", step.kernel},
                       {"nodes", step.nodes},
                       {"inputs", step.inputs},
                       {"outputs", step.outputs},
                       {"after", step.after},
                       {"device", step.device},
                       {"stage", step.stage},
                       {"stream", step.stream},
                       {"task", step.task},
                       {"launch", step.launch},
                       {"cores", step.cores}});
}

Json launch_json(const LaunchInfo& launch) {
  return Json::object({{"scope", text_or_null(launch.scope)},
                       {"steps", launch.steps},
                       {"streams", launch.streams},
                       {"cores", launch.cores},
                       {"cut", text_or_null(launch.cut)},
                       {"cut_detail", text_or_null(launch.cut_detail)}});
}

Json wait_json(const EventInfo::Wait& wait) {
  return Json::object({{"step", wait.step}, {"in_memory", wait.in_memory}});
}

Json event_json(const EventInfo& event) {
  return Json::object({{"after_step", event.after_step}, {"waits", Json::list(event.waits, wait_json)}});
}

Json arrival_json(const PartInfo::Arrival& arrival) {
  return Json::object({{"tensor", arrival.tensor}, {"from", arrival.from}, {"bytes", arrival.bytes}});
}

Json shard_json(const ShardInfo& shard) {
  return Json::object({{"is_sharded", shard.is_sharded},
                       {"reason", shard.reason},
                       {"link", shard.link_kind},
                       {"latency_seconds", shard.link.latency_seconds},
                       {"bytes_per_second", shard.link.bytes_per_second},
                       {"seconds_alone", shard.seconds_alone},
                       {"seconds_sharded", shard.seconds_sharded},
                       {"divided_nodes", shard.divided_nodes},
                       {"own_nodes", shard.own_nodes},
                       {"sends", shard.sends},
                       {"sent_bytes", shard.sent_bytes}});
}

Json part_json(const PartInfo& part) {
  return Json::object({{"worker", part.worker},
                       {"nodes", part.nodes},
                       {"first_node", part.first_node},
                       {"last_node", part.last_node},
                       {"weight_bytes", part.weight_bytes},
                       {"work_bytes", part.work_bytes},
                       {"room_bytes", part.room_bytes},
                       {"device", part.device},
                       {"share", part.share},
                       {"cut_bytes", arriving_bytes(part)},
                       {"arrivals", Json::list(part.arrivals, arrival_json)},
                       {"shard", part.shard ? shard_json(*part.shard) : Json()}});
}

}  // namespace

void print_json(const Inspection& inspection) {
  const auto& [model, inputs, schedule, parts] = inspection;
  print_indented(Json::object({{"name", model.name},
                               {"inputs", Json::list(model.inputs, port_json)},
                               {"outputs", Json::list(model.outputs, port_json)},
                               {"gears", gears_json(model)},
                               {"assumed", types_json(inputs.assumed)},
                               {"nodes", model.nodes},
                               {"has_stages", model.has_stages},
                               {"between_stages", Json::list(model.between_stages, node_name_json)},
                               {"steps", schedule.steps.size()},
                               {"launches", schedule.launches.size()},
                               {"streams", schedule.streams},
                               {"events", schedule.events.size()},
                               {"reserved_cores", schedule.reserved_cores},
                               {"work_bytes", schedule.work_bytes},
                               {"weight_bytes", model.weight_bytes},
                               {"schedule", Json::list(schedule.steps, step_json)},
                               {"launch_list", Json::list(schedule.launches, launch_json)},
                               {"event_list", Json::list(schedule.events, event_json)},
                               {"parts", Json::list(parts, part_json)}}));
}

}  // namespace cuelight::cli
