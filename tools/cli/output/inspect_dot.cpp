#include <fmt/format.h>

#include <map>

#include "output/inspection.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

constexpr size_t kStreamColours = 12;  // Graphviz's scheme "set312" has these.

// Each line feed breaks the label's line.
std::string dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find('\n');
    for (const char letter : escape_controls(text.substr(0, end))) {
      if (letter == '"' || letter == '\\') quoted += '\\';
      quoted += letter;
    }
    quoted += end == std::string_view::npos ? "\"" : "\\n";
  }
  return quoted;
}

// Draws the model's inputs or outputs, joined by `arrow` to the steps that have them among their `tensors`.
void print_ports(const std::vector<Port>& ports, std::string_view kind, const std::vector<StepInfo>& steps,
                 std::vector<std::string> StepInfo::*tensors, fmt::format_string<size_t&, size_t&> arrow) {
  for (size_t port = 0; port < ports.size(); ++port) {
    fmt::print("  {}{} [shape=oval, label={}];\n", kind, port,
               dot_string(ports[port].name + "\n" + type_text(ports[port])));
    for (size_t step = 0; step < steps.size(); ++step) {
      if (std::ranges::count(steps[step].*tensors, ports[port].name) > 0) fmt::print(arrow, port, step);
    }
  }
}

void print_steps(const std::vector<StepInfo>& steps) {
  for (size_t index = 0; index < steps.size(); ++index) {
    const StepInfo& step = steps[index];
    const std::string label =
        fmt::format("{}\nstream {}, task {}, {}\n{}", step.kernel, step.stream, step.task,
                    count_text(step.cores, "core"), fmt::join(step.nodes, "\n"));
    // Graphviz lines up the nodes of a group.
    fmt::print("  step{} [style=filled, fillcolor=\"/set312/{}\", group=stream{}, label={}];\n", index,
               step.stream % kStreamColours + 1, step.stream, dot_string(label));
  }
}

void print_launches(const std::vector<LaunchInfo>& launches) {
  for (size_t index = 0; index < launches.size(); ++index) {
    const LaunchInfo& launch = launches[index];
    if (!is_super_kernel(launch)) continue;
    const std::string label = fmt::format("{}, {}{}{}", launch.scope, count_text(launch.cores, "core"),
                                          launch.cut.empty() ? "" : "\ncut: ", launch.cut);
    fmt::print("  subgraph cluster{} {{ style=rounded; labeljust=l; label={}; step{}; }}\n", index,
               dot_string(label), fmt::join(launch.steps, "; step"));
  }
}

// One arrow for each pair of steps: an event replaces data, and data replaces the order on a stream.
void print_arrows(const ScheduleInfo& schedule) {
  std::map<std::pair<size_t, size_t>, std::string> arrows;
  std::map<std::pair<size_t, size_t>, size_t> step_at;
  for (size_t index = 0; index < schedule.steps.size(); ++index)
    step_at[{schedule.steps[index].stream, schedule.steps[index].task}] = index;
  for (size_t index = 0; index < schedule.steps.size(); ++index) {
    const StepInfo& step = schedule.steps[index];
    if (step.task > 0) arrows[{step_at[{step.stream, step.task - 1}], index}] = " [style=dotted]";
    for (const size_t earlier : step.after) arrows[{earlier, index}] = "";
  }
  for (size_t event = 0; event < schedule.events.size(); ++event) {
    for (const EventInfo::Wait& wait : schedule.events[event].waits) {
      arrows[{schedule.events[event].after_step, wait.step}] = fmt::format(
          R"( [style={0}, color={1}, fontcolor={1}, label="event {2}\n{3}"])",
          wait.in_memory ? "bold" : "dashed", wait.in_memory ? "red" : "blue", event, way_of(wait));
    }
  }
  for (const auto& [ends, style] : arrows)
    fmt::print("  step{} -> step{}{};\n", ends.first, ends.second, style);
}

}  // namespace

void print_dot(const Inspection& inspection) {
  const auto& [model, inputs, schedule, parts] = inspection;
  // With newrank, the steps of different clusters are ranked together.
  fmt::print("digraph schedule {{\n  newrank=true;\n  node [shape=box];\n");
  if (!inputs.assumed.empty()) fmt::print("  label={};\n", dot_string("Assumed " + inputs.assumed_text()));
  print_steps(schedule.steps);
  print_launches(schedule.launches);
  print_ports(model.inputs, "input", schedule.steps, &StepInfo::inputs, "  input{0} -> step{1};\n");
  print_arrows(schedule);
  print_ports(model.outputs, "output", schedule.steps, &StepInfo::outputs, "  step{1} -> output{0};\n");
  fmt::print("}}\n");
}

}  // namespace cuelight::cli
