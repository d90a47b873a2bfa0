#include "cuelight/dump/tracing/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "cuelight/dump/config/json_value.h"

namespace cuelight {
namespace {

// Bounds the memory of a model that meets new shapes for ever. It holds for each process.
constexpr size_t kMostLabelledSchedules = 64;

// Bytes that are not UTF-8 become U+FFFD.
std::string timeline_string(std::string_view text) {
  std::string json = Json(text).serialize();
  // Perfetto 52 takes any quote after a backslash for an escaped one, and then refuses the file.
  if (text.ends_with('\\')) json.replace(json.size() - 2, 1, "u005c");
  return json;
}

constexpr size_t kLongestNumber = 24;  // 64 bits in decimal, with a sign and a point.

// Exactly. Returns the end.
char* write_microseconds(char* out, std::chrono::nanoseconds time) {
  const int64_t size = std::abs(time.count());
  if (time.count() < 0) *out++ = '-';
  out = std::to_chars(out, out + kLongestNumber - 1, size / 1000).ptr;
  *out++ = '.';
  for (const int64_t digit : {size / 100 % 10, size / 10 % 10, size % 10})
    *out++ = static_cast<char>('0' + digit);
  return out;
}

// Literals, integers and times, of a bounded size. For what each run writes, where reading a format, or
// growing a string for each piece, would be most of the cost.
template <class... Parts>
void append_in_turn(std::string& text, const Parts&... parts) {
  std::array<char, (std::max(sizeof(Parts), kLongestNumber) + ...)> buffer;
  char* end = buffer.data();
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      end = std::to_chars(end, end + kLongestNumber, part).ptr;
    } else if constexpr (std::is_array_v<Part>) {
      end = std::copy_n(part, sizeof(Part) - 1, end);
    } else {
      end = write_microseconds(end, part);
    }
  };
  (append(parts), ...);
  text.append(buffer.data(), end - buffer.data());
}

// With the comma after the event before it. `arguments` has a comma after each.
std::string slice_label(std::string_view name, std::string_view category, std::string_view arguments) {
  return fmt::format(R"({}{{"ph":"X","name":{},"cat":"{}","args":{{{})", ",\n", timeline_string(name),
                     category, arguments);
}

std::vector<std::string> nodes_besides_main(const StepInfo& step) {
  std::vector<std::string> nodes = step.nodes;
  if (const auto main = std::ranges::find(nodes, step.name); main != nodes.end()) nodes.erase(main);
  return nodes;
}

std::string step_slice_label(const StepInfo& step) {
  std::string fused;
  for (const std::string& node : nodes_besides_main(step)) {
    fused += fused.empty() ? R"("fused":[)" : ",";
    fused += timeline_string(node);
  }
  if (!fused.empty()) fused += "],";
  return slice_label(step.name, "step",
                     fmt::format(R"("kernel":{},{}"task":{},"cores":{},)", timeline_string(step.kernel),
                                 fused, step.task, step.cores));
}

std::string launch_slice_label(const LaunchInfo& launch) {
  if (launch.scope.empty() && launch.steps.size() <= 1) return {};
  return slice_label(launch.scope.empty() ? "super kernel" : launch.scope, "super_kernel",
                     fmt::format(R"("steps":{},"cores":{},)", launch.steps.size(), launch.cores));
}

std::string process_name_event(int process, std::string_view name) {
  return fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", process,
                     timeline_string(name));
}

}  // namespace

Timeline::Timeline(const ObservedModel& model, Instant origin) : origin_(origin) {
  text_ =
      fmt::format("{}\n{}", kOpening,
                  process_name_event(own_.number, fmt::format("{} on {}", model.file_stem, model.device)));
}

void Timeline::add(const RunReport& report) {
  Lane& lane = take_lane(own_, "runs", report.begin, report.end);
  for (const PartReport& part : report.parts) {
    if (part.worker.empty()) add_streams(lane, part);
  }
  const std::string error =
      report.outcome ? "" : fmt::format(R"("error":{},)", timeline_string(report.outcome.error().message));
  add_slice(slice_label(fmt::format("run {}", report.run), "run", error),
            {lane.whole, report.begin, report.end}, report.run);

  std::vector<Slice> earlier;
  for (const PartReport& part : report.parts) {
    // A part in this process has no slice but the run's.
    Slice slice{lane.whole, part.begin, part.end};
    if (part.worker.empty()) {
      add_steps(part, report.run, own_, lane);
    } else {
      slice = add_remote_part(report, earlier.size());
    }
    for (const PartReport::Source& source : part.sources) {
      if (source.part < earlier.size()) add_transfer(source.bytes, earlier[source.part], slice);
    }
    earlier.push_back(slice);
  }
  add_exchanges();
}

void Timeline::add_exchanges() {
  for (const auto& [key, ends] : exchanges_) {
    for (const ExchangeEnd& sender : ends) {
      for (const ExchangeEnd& receiver : ends) {
        if (sender.sent_bytes > 0 && receiver.sent_bytes == 0 &&
            sender.slice.track.process != receiver.slice.track.process)
          add_transfer(sender.sent_bytes, sender.slice, receiver.slice);
      }
    }
  }
  exchanges_.clear();
  passes_.clear();
}

std::vector<StepCost> Timeline::costs() const {
  std::vector<StepCost> costs;
  for (const auto& [key, cost] : costs_) costs.push_back(cost);
  std::ranges::stable_sort(costs, std::greater(), &StepCost::seconds);
  return costs;
}

Timeline::Labels& Timeline::labels_of(Process& process, const std::shared_ptr<const ScheduleInfo>& schedule) {
  for (Labels& labels : process.labels) {
    if (labels.schedule.lock() == schedule) return labels;
  }
  if (process.labels.size() == kMostLabelledSchedules) process.labels.pop_back();
  Labels& labels = process.labels.emplace_front(Labels{schedule});
  for (const StepInfo& step : schedule->steps) labels.steps.push_back({step_slice_label(step)});
  for (const LaunchInfo& launch : schedule->launches) labels.launches.push_back(launch_slice_label(launch));
  const std::vector<EventInfo>& events = schedule->events;
  for (size_t event = 0; event < events.size(); ++event) {
    for (const EventInfo::Wait& wait : events[event].waits)
      labels.steps[wait.step].awaited_events.push_back(event);
  }
  // The latest first, as a step waits for them.
  for (Labels::Step& step : labels.steps)
    std::ranges::sort(step.awaited_events, std::greater(),
                      [&](size_t event) { return events[event].after_step; });
  return labels;
}

StepCost& Timeline::cost_of(const StepInfo& step, NodeId main) {
  StepCost& cost =
      costs_.try_emplace({main, step.name, step.kernel}, StepCost{step.name, step.kernel}).first->second;
  cost.fused_nodes = std::max(cost.fused_nodes, nodes_besides_main(step).size());
  return cost;
}

Timeline::Process& Timeline::process_of(const std::string& worker) {
  Process& process = workers_[worker];
  if (process.number == 0) {
    process.number = ++last_number_;
    text_ += ",\n" + process_name_event(process.number, worker);
  }
  return process;
}

Timeline::Lane& Timeline::take_lane(Process& process, std::string_view name, Instant begin, Instant end) {
  std::deque<Lane>& lanes = process.lanes;
  const size_t index =
      std::ranges::find_if(lanes, [&](const Lane& lane) { return lane.free_from <= begin; }) - lanes.begin();
  if (index == lanes.size())
    lanes.push_back({.index = index, .whole = add_track(process.number, name, index)});
  lanes[index].free_from = end;
  return lanes[index];
}

void Timeline::add_streams(Lane& lane, const PartReport& part) {
  while (part.schedule && lane.streams.size() < part.schedule->streams) {
    lane.streams.push_back(
        add_track(lane.whole.process, fmt::format("stream {}", lane.streams.size()), lane.index));
  }
}

Timeline::Track Timeline::add_track(int process, std::string_view name, size_t lane) {
  text_ += ",\n";
  text_ += fmt::format(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}{}"}}}})",
                       process, ++last_number_, name, lane == 0 ? "" : fmt::format(" (lane {})", lane));
  return {process, last_number_};
}

Timeline::Slice Timeline::add_remote_part(const RunReport& report, size_t index) {
  const PartReport& part = report.parts[index];
  Process& process = process_of(part.worker);
  Lane& lane = take_lane(process, "parts", part.begin, part.end);
  add_streams(lane, part);
  const Slice slice{lane.whole, part.begin, part.end};
  const std::string_view kind = part.stage ? "stage" : "part";
  const size_t number = part.stage ? *part.stage : index;
  add_slice(slice_label(fmt::format("run {}, {} {}", report.run, kind, number), kind,
                        fmt::format(R"("{}":{},)", kind, number)),
            slice, report.run);
  add_steps(part, report.run, process, lane);
  return slice;
}

void Timeline::add_steps(const PartReport& part, uint64_t run, Process& process, const Lane& lane) {
  if (!part.schedule) return;
  const ScheduleInfo& schedule = *part.schedule;
  Labels& labels = labels_of(process, part.schedule);
  std::vector<Slice> slices(schedule.steps.size());
  const size_t pass = part.stage ? passes_[process.number]++ : 0;
  for (const StepTime& time : part.timeline) {
    const StepInfo& step = schedule.steps[time.step];
    slices[time.step] = {lane.streams[step.stream], time.begin, time.end};
    if (step.exchange > 0) exchanges_[{pass, step.exchange}].push_back({slices[time.step], step.sent_bytes});
    StepCost*& cost = labels.steps[time.step].cost;
    if (!cost) cost = &cost_of(step, time.node);
    cost->calls += 1;
    cost->seconds += std::chrono::duration<double>(time.end - time.begin).count();
  }

  // A super kernel has a slice on each of its streams. It comes before its steps, for readers that nest
  // slices of equal times by their order.
  for (size_t launch = 0; launch < labels.launches.size(); ++launch) {
    if (labels.launches[launch].empty()) continue;
    for (const size_t stream : schedule.launches[launch].streams) {
      Slice whole;
      for (const size_t step : schedule.launches[launch].steps) {
        if (slices[step].track.number != lane.streams[stream].number) continue;
        if (whole.track.number == 0) whole = slices[step];
        whole.end = slices[step].end;
      }
      if (whole.track.number != 0) add_slice(labels.launches[launch], whole, run);
    }
  }

  for (size_t step = 0; step < slices.size(); ++step) {
    if (slices[step].track.number == 0) continue;
    add_slice(labels.steps[step].label, slices[step], run);
    for (const size_t event : labels.steps[step].awaited_events) {
      const Slice& awaited = slices[schedule.events[event].after_step];
      if (awaited.track.number != 0) add_event(event, awaited, slices[step]);
    }
  }
}

void Timeline::add_slice(std::string_view label, const Slice& slice, uint64_t run) {
  text_ += label;
  append_in_turn(text_, R"("run":)", run, R"(},"pid":)", slice.track.process, R"(,"tid":)",
                 slice.track.number, R"(,"ts":)", slice.begin - origin_, R"(,"dur":)",
                 slice.end - slice.begin, "}");
}

template <class... Label>
void Timeline::add_arrow(Track from, Instant leaves, Track to, Instant arrives, const Label&... label) {
  ++arrows_;
  const auto add_end = [&](const auto& phase, Track track, Instant time) {
    append_in_turn(text_, ",\n", R"({"ph":)", phase, label..., R"(,"id":)", arrows_, R"(,"pid":)",
                   track.process, R"(,"tid":)", track.number, R"(,"ts":)", time - origin_, "}");
  };
  add_end(R"("s")", from, leaves);
  add_end(R"("f","bp":"e")", to, arrives);
}

// An arrow's end belongs to the innermost slice at its time. At a step's edges that may be its neighbour.
void Timeline::add_event(size_t event, const Slice& from, const Slice& to) {
  const auto middle = [](const Slice& slice) { return slice.begin + (slice.end - slice.begin) / 2; };
  add_arrow(from.track, middle(from), to.track, middle(to), R"(,"name":"event )", event,
            R"(","cat":"event")");
}

// It leaves just inside the sender's slice. Two processes' clocks agree only roughly, so that may be after
// the receiver's begin; then its ends move within their slices, so that it does not point back in time.
void Timeline::add_transfer(size_t bytes, const Slice& from, const Slice& to) {
  constexpr std::chrono::nanoseconds kTick(1);
  const Instant leaves = std::max(from.begin, std::min(from.end - kTick, to.begin));
  const Instant arrives = std::max(to.begin, std::min(to.end - kTick, leaves));
  add_arrow(from.track, leaves, to.track, arrives, R"(,"name":"transfer","cat":"transfer","args":{"bytes":)",
            bytes, "}");
}

}  // namespace cuelight
