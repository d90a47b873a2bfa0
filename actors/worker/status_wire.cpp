#include "cuelight/actors/worker/status_wire.h"

namespace cuelight {

void write_hosted_model(wire::HostedModel::Builder out, const HostedModel& model) {
  out.setId(model.id);
  out.setName(to_wire(model.name));
  out.setClient(to_wire(model.client));
  out.setPart(model.part);
  out.setParts(model.parts);
  out.setNodes(model.nodes);
  out.setWeightBytes(model.weight_bytes);
  out.setIsLoaded(model.is_loaded);
  out.setRunsEnded(model.runs_ended);
  out.setRunsWaiting(model.runs_waiting);
  out.setRunsInHand(model.runs_in_hand);
  out.setIsShard(model.is_shard);
  out.setKeptAs(to_wire(model.kept_as));
  out.setIsConnection(model.is_connection);
}

HostedModel read_hosted_model(wire::HostedModel::Reader in) {
  return {.id = in.getId(),
          .name = from_wire(in.getName()),
          .client = from_wire(in.getClient()),
          .part = in.getPart(),
          .parts = in.getParts(),
          .nodes = in.getNodes(),
          .weight_bytes = in.getWeightBytes(),
          .is_loaded = in.getIsLoaded(),
          .runs_ended = in.getRunsEnded(),
          .runs_waiting = in.getRunsWaiting(),
          .runs_in_hand = in.getRunsInHand(),
          .is_shard = in.getIsShard(),
          .kept_as = from_wire(in.getKeptAs()),
          .is_connection = in.getIsConnection()};
}

WorkerStatus read_worker_status(wire::WorkerStatus::Reader in) {
  const wire::DeviceStatus::Reader device = in.getDevice();
  WorkerStatus status{.version = from_wire(in.getVersion()),
                      .device = from_wire(device.getName()),
                      .instruction_set = from_wire(device.getInstructionSet()),
                      .is_draining = in.getIsDraining(),
                      .links = in.getLinks(),
                      .cores = device.getCores(),
                      .busy_cores = device.getBusyCores(),
                      .streams = device.getStreams(),
                      .leased_streams = device.getLeasedStreams(),
                      .waiting_leases = device.getWaitingLeases(),
                      .waiting_launches = device.getWaitingLaunches(),
                      .memory_cap = in.getMemoryCap(),
                      .memory_used = in.getMemoryUsed(),
                      .resident_bytes = in.getResidentBytes(),
                      .cached_bytes = in.getCachedBytes(),
                      .received_weight_bytes = in.getReceivedWeightBytes()};
  for (const auto model : in.getModels()) status.models.push_back(read_hosted_model(model));
  return status;
}

}  // namespace cuelight
