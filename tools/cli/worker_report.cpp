#include "worker_report.h"

#include "terminal.h"

namespace cuelight::cli {

std::string hosted_text(const HostedModel& model) {
  const std::string part =
      model.parts > 1 ? fmt::format(", part {} of {},", model.part + 1, model.parts) : "";
  return fmt::format("'{}'{} for {}", model.name, part, model.client);
}

Json hosted_json(const HostedModel& model) {
  return Json::object({{"id", model.id},
                       {"name", model.name},
                       {"client", model.client},
                       {"part", model.part},
                       {"parts", model.parts},
                       {"nodes", model.nodes},
                       {"weight_bytes", model.weight_bytes},
                       {"loaded", model.is_loaded},
                       {"runs_ended", model.runs_ended},
                       {"runs_waiting", model.runs_waiting},
                       {"runs_in_hand", model.runs_in_hand}});
}

std::string status_text(const std::string& address, const WorkerStatus& status) {
  std::string text = fmt::format("Worker {}: cuelight {} on {} ({}), {}{}\n", address, status.version,
                                 status.device, status.instruction_set, count_text(status.links, "link"),
                                 status.is_draining ? ", draining" : "");
  text += status.models.empty() ? "No models\n" : "Models\n";
  for (const HostedModel& model : status.models) {
    text += fmt::format("  {}: {}, weights {}\n", hosted_text(model), count_text(model.nodes, "node"),
                        bytes_text(model.weight_bytes));
    text += model.is_loaded
                ? fmt::format("    {} ended, {} queued or running, {} waiting for tensors\n",
                              count_text(model.runs_ended, "run"), model.runs_in_hand, model.runs_waiting)
                : "    loading\n";
  }
  text += fmt::format("Cores: {} of {} busy; launches waiting: {}\n", status.busy_cores, status.cores,
                      status.waiting_launches);
  text += fmt::format("Streams: {} of {} leased; leases waiting: {}\n", status.leased_streams, status.streams,
                      status.waiting_leases);
  text += fmt::format("Memory: {} used of {}, {} resident\n", bytes_text(status.memory_used),
                      bytes_text(status.memory_cap), bytes_text(status.resident_bytes));
  return text + fmt::format("Weights: {} cached, {} received\n", bytes_text(status.cached_bytes),
                            bytes_text(status.received_weight_bytes));
}

Json status_json(const std::string& address, const WorkerStatus& status) {
  return Json::object({{"worker", address},
                       {"version", status.version},
                       {"device", status.device},
                       {"instruction_set", status.instruction_set},
                       {"draining", status.is_draining},
                       {"links", status.links},
                       {"models", Json::list(status.models, hosted_json)},
                       {"cores", status.cores},
                       {"busy_cores", status.busy_cores},
                       {"streams", status.streams},
                       {"leased_streams", status.leased_streams},
                       {"waiting_leases", status.waiting_leases},
                       {"waiting_launches", status.waiting_launches},
                       {"memory_cap", status.memory_cap},
                       {"memory_used", status.memory_used},
                       {"resident_bytes", status.resident_bytes},
                       {"cached_bytes", status.cached_bytes},
                       {"received_weight_bytes", status.received_weight_bytes}});
}

}  // namespace cuelight::cli
