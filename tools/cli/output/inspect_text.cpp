#include <fmt/format.h>

#include <map>
#include <set>

#include "output/inspection.h"
#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

constexpr size_t kMostLines = 12;  // Of each list, so that a model of thousands of steps stays readable.

void print_list(std::string_view heading, const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  print_line("{}", heading);
  const size_t shown = std::min(lines.size(), kMostLines);
  for (size_t index = 0; index < shown; ++index) print_line("  {}", lines[index]);
  if (shown < lines.size()) print_line("  and {} more, which --json lists", lines.size() - shown);
}

// A step that covers no node, such as a copy, goes by its kernel.
std::string first_node(const StepInfo& step) { return step.nodes.empty() ? step.kernel : step.nodes.front(); }
std::string last_node(const StepInfo& step) { return step.nodes.empty() ? step.kernel : step.nodes.back(); }

std::string range_text(const std::string& first, const std::string& last) {
  return first == last ? first : fmt::format("{} .. {}", first, last);
}

std::string range_text(const ScheduleInfo& schedule, const std::vector<size_t>& steps) {
  if (steps.empty()) return "nothing";
  return range_text(first_node(schedule.steps[steps.front()]), last_node(schedule.steps[steps.back()]));
}

void print_ports(const Inspection& inspection) {
  const auto& [model, inputs, schedule, parts] = inspection;
  print_line("Inputs");
  for (const Port& port : model.inputs) {
    print_line("  {}: {}{}", port.name, type_text(port), port.has_default ? " (has a default)" : "");
  }
  std::vector<std::string> gears;
  for (size_t gear = 0; gear < model.gears.size(); ++gear) gears.push_back(gear_line(model, gear));
  print_list("Gears", gears);
  if (!inputs.assumed.empty()) print_line("Assumed {}", inputs.assumed_text());
  print_line("Outputs");
  for (size_t index = 0; index < model.outputs.size(); ++index) {
    const Port& port = model.outputs[index];
    print_line("  {}: {}", port.name,
               port.map_keys ? type_text(port) : to_string(schedule.output_types[index]));
  }
}

void print_kernels(const ScheduleInfo& schedule) {
  std::map<std::string, std::pair<size_t, size_t>> kernels;
  size_t width = 24;
  for (const StepInfo& step : schedule.steps) {
    auto& [steps, nodes] = kernels[step.kernel];
    ++steps;
    nodes += step.nodes.size();
    width = std::max(width, step.kernel.size());
  }
  print_line("{:<{}}{:>6}{:>7}", "Kernels", width + 2, "steps", "nodes");
  for (const auto& [kernel, counts] : kernels)
    print_line("  {:<{}}{:>6}{:>7}", kernel, width, counts.first, counts.second);
}

void print_devices(const ModelInfo& model, const ScheduleInfo& schedule) {
  std::vector<std::string> on_cpu;
  for (const StepInfo& step : schedule.steps) {
    if (step.device == "cpu")
      on_cpu.push_back(fmt::format("{}: {}", step.kernel, range_text(first_node(step), last_node(step))));
  }
  if (model.device == "cpu" && on_cpu.size() == schedule.steps.size()) return;
  print_line("On the GPU: {} of {}", schedule.steps.size() - on_cpu.size(),
             count_text(schedule.steps.size(), "step"));
  for (const NodeName& node : model.between_stages)
    on_cpu.push_back(fmt::format("{}: {}, between stages", node.op, node.name));
  print_list("On the CPU", on_cpu);
}

void print_streams(const ScheduleInfo& schedule) {
  std::map<size_t, std::vector<size_t>> streams;
  for (size_t step = 0; step < schedule.steps.size(); ++step)
    streams[schedule.steps[step].stream].push_back(step);
  std::vector<std::string> lines;
  for (const auto& [stream, steps] : streams) {
    std::set<size_t> launches;
    for (const size_t step : steps) launches.insert(schedule.steps[step].launch);
    lines.push_back(fmt::format("{}: {} in {} launch{}: {}", stream, count_text(steps.size(), "step"),
                                launches.size(), launches.size() == 1 ? "" : "es",
                                range_text(schedule, steps)));
  }
  print_list("Streams", lines);
}

void print_events(const ScheduleInfo& schedule) {
  std::vector<std::string> lines;
  for (size_t event = 0; event < schedule.events.size(); ++event) {
    const StepInfo& from = schedule.steps[schedule.events[event].after_step];
    for (const EventInfo::Wait& wait : schedule.events[event].waits) {
      const StepInfo& to = schedule.steps[wait.step];
      lines.push_back(fmt::format("{}: {} (stream {}) -> {} (stream {}), {}", event, last_node(from),
                                  from.stream, first_node(to), to.stream, way_of(wait)));
    }
  }
  print_list("Events", lines);
}

void print_super_kernels(const ScheduleInfo& schedule) {
  std::vector<std::string> lines;
  for (const LaunchInfo& launch : schedule.launches) {
    if (!is_super_kernel(launch)) continue;
    lines.push_back(fmt::format("{}: {} on {}, stream{} {}: {}", launch.scope,
                                count_text(launch.steps.size(), "step"), count_text(launch.cores, "core"),
                                launch.streams.size() == 1 ? "" : "s", fmt::join(launch.streams, "+"),
                                range_text(schedule, launch.steps)));
  }
  print_list("Super kernels", lines);
}

// A list for each cause, so that many cuts of one kind hide none of another.
void print_cuts(const ScheduleInfo& schedule) {
  std::map<std::string, std::vector<std::string>> causes;
  for (const LaunchInfo& launch : schedule.launches) {
    if (launch.cut.empty()) continue;
    causes[launch.cut].push_back(fmt::format("{}: {}", launch.scope, launch.cut_detail));
  }
  for (const auto& [cause, lines] : causes) print_list("Cuts: " + cause, lines);
}

// Parts are numbered from 1 here, as in "part 1 of 2".
void print_shard_choice(const ShardInfo& shard) {
  print_line("{}", shard.reason);
  if (shard.seconds_alone == 0) return;
  print_line("  links ({}): {:.3g} µs and {:.3g} Gbit/s", shard.link_kind, 1e6 * shard.link.latency_seconds,
             8e-9 * shard.link.bytes_per_second);
  print_line(
      "  a run is estimated at {:.3g} ms on one worker{}", 1e3 * shard.seconds_alone,
      shard.seconds_sharded > 0 ? fmt::format(", and {:.3g} ms sharded", 1e3 * shard.seconds_sharded) : "");
}

void print_shard(size_t index, const PartInfo& part) {
  print_line("Shard {} on {}: {:.0f}% of the computing", index + 1, part.worker, 100 * part.share);
  print_line("  weights {}, work memory {}, room for {}", bytes_text(part.weight_bytes),
             bytes_text(part.work_bytes), bytes_text(part.room_bytes));
  const auto print_nodes = [](std::string_view what, const std::vector<std::string>& nodes) {
    if (!nodes.empty())
      print_line("  computes {} {}: {}", what, count_text(nodes.size(), "node"),
                 range_text(nodes.front(), nodes.back()));
  };
  print_nodes("a share of", part.shard->divided_nodes);
  print_nodes("alone", part.shard->own_nodes);
  print_line("  sends {} in {}", bytes_text(part.shard->sent_bytes),
             count_text(part.shard->sends, "exchange"));
}

void print_parts(const std::vector<PartInfo>& parts) {
  if (!parts.empty() && parts.front().shard) print_shard_choice(*parts.front().shard);
  for (size_t index = 0; index < parts.size(); ++index) {
    const PartInfo& part = parts[index];
    if (part.shard && part.shard->is_sharded) {
      print_shard(index, part);
      continue;
    }
    print_line("Part {} on {}: {}, {:.0f}% of the computing: {}", index + 1, part.worker,
               count_text(part.nodes, "node"), 100 * part.share, range_text(part.first_node, part.last_node));
    print_line("  weights {}, work memory {}, room for {}", bytes_text(part.weight_bytes),
               bytes_text(part.work_bytes), bytes_text(part.room_bytes));
    const bool has_sizes = arriving_bytes(part) > 0;
    std::vector<std::string> lines(part.arrivals.size());
    std::ranges::transform(part.arrivals, lines.begin(), [&](const PartInfo::Arrival& arrival) {
      return fmt::format("  {}{} from part {}", arrival.tensor,
                         has_sizes ? ": " + bytes_text(arrival.bytes) : "", arrival.from + 1);
    });
    print_list(has_sizes ? fmt::format("  {} cross the cut before it", bytes_text(arriving_bytes(part)))
                         : "  these tensors cross the cut before it",
               lines);
  }
}

}  // namespace

void print_text(const Inspection& inspection) {
  const auto& [model, inputs, schedule, parts] = inspection;
  print_ports(inspection);
  print_kernels(schedule);
  print_devices(model, schedule);
  print_streams(schedule);
  print_events(schedule);
  print_super_kernels(schedule);
  print_cuts(schedule);
  print_line("Steps {}, launches {}, streams {}, events {}", schedule.steps.size(), schedule.launches.size(),
             schedule.streams, schedule.events.size());
  if (model.has_stages) {
    print_line("It runs in stages; this shows the {} that a run with these inputs came to",
               schedule.steps.empty() ? 0 : schedule.steps.back().stage + 1);
  }
  if (schedule.reserved_cores > 0) {
    print_line("A run reserves {}, because a super kernel waits in memory",
               count_text(schedule.reserved_cores, "core"));
  }
  print_line("Weights {}, work memory {}", bytes_text(model.weight_bytes), bytes_text(schedule.work_bytes));
  print_parts(parts);
}

}  // namespace cuelight::cli
