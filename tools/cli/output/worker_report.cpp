#include "output/worker_report.h"

#include "output/terminal.h"

namespace cuelight::cli {

std::string hosted_text(const HostedModel& model) {
  if (model.is_connection) return fmt::format("a connection to '{}' from {}", model.kept_as, model.client);
  if (!model.kept_as.empty()) return fmt::format("'{}', kept as '{}'", model.name, model.kept_as);
  const std::string part = model.parts > 1 ? fmt::format(", {} {} of {},", model.is_shard ? "shard" : "part",
                                                         model.part + 1, model.parts)
                                           : "";
  return fmt::format("'{}'{} for {}", model.name, part, model.client);
}

Json hosted_json(const HostedModel& model) {
  return Json::object({{"id", model.id},
                       {"name", model.name},
                       {"client", model.client},
                       {"part", model.part},
                       {"parts", model.parts},
                       {"shard", model.is_shard},
                       {"kept_as", model.kept_as.empty() ? Json() : Json(model.kept_as)},
                       {"connection", model.is_connection},
                       {"nodes", model.nodes},
                       {"weight_bytes", model.weight_bytes},
                       {"loaded", model.is_loaded},
                       {"runs_ended", model.runs_ended},
                       {"runs_waiting", model.runs_waiting},
                       {"runs_in_hand", model.runs_in_hand}});
}

std::string status_text(const std::string& address, const WorkerStatus& status) {
  std::string text = text_line("Worker {}: cuelight {} on {} ({}), {}{}", address, status.version,
                               status.device, status.instruction_set, count_text(status.links, "link"),
                               status.is_draining ? ", draining" : "");
  text += status.models.empty() ? "No models\n" : "Models\n";
  for (const HostedModel& model : status.models) {
    text += model.is_connection ? text_line("  {}", hosted_text(model))
                                : text_line("  {}: {}, weights {}", hosted_text(model),
                                            count_text(model.nodes, "node"), bytes_text(model.weight_bytes));
    text += model.is_loaded
                ? text_line("    {} ended, {} queued or running, {} waiting for tensors",
                            count_text(model.runs_ended, "run"), model.runs_in_hand, model.runs_waiting)
                : "    loading\n";
  }
  text += text_line("Cores: {} of {} busy; launches waiting: {}", status.busy_cores, status.cores,
                    status.waiting_launches);
  text += text_line("Streams: {} of {} leased; leases waiting: {}", status.leased_streams, status.streams,
                    status.waiting_leases);
  text += text_line("Memory: {} used of {}, {} resident", bytes_text(status.memory_used),
                    bytes_text(status.memory_cap), bytes_text(status.resident_bytes));
  return text + text_line("Weights: {} cached, {} received", bytes_text(status.cached_bytes),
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
