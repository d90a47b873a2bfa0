#pragma once

#include "cuelight/dump/report_wire.h"
#include "cuelight/messages/protocol.h"
#include "dump/fed_dump.h"

// Things that cross a link, with no field at its default, and their texts to compare them by. The texts bind
// each struct's fields by position, so a field that is added does not compile until it is tested.

namespace cuelight::test {

// Values: w, x, a, b.
inline const Graph& sample_graph() {
  static const Plan plan = chain_of({{"first", "Add", "a"}, {"second", "Add", "b"}});
  return *plan.graph;
}

inline Interest sample_interest() {
  return {.nodes = {{NodeId{0}, {{false, true}, {true}, {ValueId{3}, ValueId{1}}}}, {NodeId{1}, {}}},
          .runs = {{1, 2}, {5, UINT64_MAX}},
          .scan = Interest::Scan::kNodes,
          .failures = true,
          .timeline = true,
          .record = Interest::Record::kOnFailure,
          .records_tensors = false};
}

inline ScheduleInfo sample_outline() {
  return {.output_types = {{DType::kInt64, {2, 0}}, {DType::kFloat16, {}}},
          .steps = {{"Move", {}, {"x"}, {"x"}, {}, 0, 0, 0, 1, "x", 0},
                    {"Chain", {"first", std::string("\0\xff", 2)}, {"x"}, {"a"}, {0}, 1, 0, 0, 2, "first", 0},
                    {"Add", {"second"}, {"a", "x"}, {"b"}, {0, 1}, 1, 2, 1, 3, "second", 4, 6, "cuda:1"}},
          .launches = {{"scope", {0, 1}, {0, 1}, 2, "", ""}, {"", {2}, {1}, 3, "width", "it is wider"}},
          .events = {{0, {{1, true}, {2, false}}}, {1, {}}},
          .streams = 2,
          .reserved_cores = 5,
          .work_bytes = size_t{1} << 35};
}

inline InputReport sample_input() { return {4, {0, ValueId{1}, floats({2}, {kQuietNan, 1}), true}}; }

inline NodeReport sample_node() {
  NodeReport report = scanned_report(uint64_t{1} << 40, 1, {1, 2}, 3, {kPlusInf, 5});
  report.iteration = {int64_t{1} << 40, 0};
  report.place = {3, 9};
  report.watched = {{2, ValueId{2}, int64s({0, 2}, {})}};
  report.error = "it broke";
  report.is_elementwise = true;
  report.worker = "b:2";
  report.device = "cuda:1";
  return report;
}

inline RunReport sample_run() {
  const auto at = [](int64_t time) { return Instant(std::chrono::nanoseconds(time)); };
  const auto schedule = std::make_shared<const ScheduleInfo>(sample_outline());
  const Frame launch = make_frame(RunId{7}, [](auto message) { message.initLaunch().setCores(2); });
  return {.run = 6,
          .outcome = unavailable("no room"),
          .begin = at(-5),
          .end = at(int64_t{1} << 55),
          .parts = {{"a:1",
                     at(1),
                     at(9),
                     schedule,
                     {{0, kNoNode, {0, 0}, at(2), at(3)}, {2, NodeId{1}, {1, 2}, at(4), at(8)}}},
                    {"", at(10), at(11)},
                    {"b:2", at(12), at(13), schedule, {}, {{0, size_t{1} << 33}, {1, 0}}, 7}},
          .is_recorded = true,
          .inputs = {{"x", floats({1}, {3})}, {"size", int64s({}, {9})}},
          .known_inputs = {false, true},
          .output_hashes = {UINT64_MAX, 2},
          .launch_order = {1, 0},
          .messages = {{"device", launch}, {"nobody", Frame()}}};
}

template <class Item>
std::string spelled(const Item& item);

template <class... Fields>
std::string spelled_all(const Fields&... fields) {
  return "(" + ((spelled(fields) + " ") + ...) + ")";
}

#define CUELIGHT_SPELL(Type, ...)                       \
  inline std::string spelled_struct(const Type& item) { \
    const auto& [__VA_ARGS__] = item;                   \
    return spelled_all(__VA_ARGS__);                    \
  }
CUELIGHT_SPELL(Interest::Wish, inputs, outputs, watched)
CUELIGHT_SPELL(Interest::RunRange, first, last)
CUELIGHT_SPELL(decltype(Interest::nodes)::value_type, node, wish)
CUELIGHT_SPELL(Interest, nodes, runs, scan, failures, timeline, record, records_tensors)
CUELIGHT_SPELL(TensorType, dtype, shape)
CUELIGHT_SPELL(StepInfo, kernel, nodes, inputs, outputs, after, stream, task, launch, cores, name, part,
               stage, device, exchange, sent_bytes)
CUELIGHT_SPELL(LaunchInfo, scope, steps, streams, cores, cut, cut_detail)
CUELIGHT_SPELL(EventInfo::Wait, step, in_memory)
CUELIGHT_SPELL(EventInfo, after_step, waits)
CUELIGHT_SPELL(ScheduleInfo, output_types, steps, launches, events, streams, reserved_cores, work_bytes)
CUELIGHT_SPELL(Operand, slot, value, tensor, is_constant)
CUELIGHT_SPELL(InputReport, run, input)
CUELIGHT_SPELL(TaskPlace, stream, task)
CUELIGHT_SPELL(NodeReport, cause, run, node, iteration, place, inputs, outputs, watched, error,
               is_elementwise, worker, device)
CUELIGHT_SPELL(StepTime, step, node, place, begin, end)
CUELIGHT_SPELL(PartReport::Source, part, bytes)
CUELIGHT_SPELL(PartReport, worker, begin, end, schedule, timeline, sources, stage)
CUELIGHT_SPELL(NamedTensor, name, tensor)
CUELIGHT_SPELL(RunMessage, actor, frame)
CUELIGHT_SPELL(RunReport, run, outcome, begin, end, schedule, parts, is_recorded, inputs, known_inputs,
               output_hashes, launch_order, messages)
#undef CUELIGHT_SPELL

inline std::string spelled_struct(const Schedule&) { return "schedule"; }
inline std::string spelled_struct(const Tensor& tensor) { return spelled_all(tensor.type(), tensor.bytes()); }
inline std::string spelled_struct(const Frame& frame) { return spelled(frame.words()); }
inline std::string spelled_struct(Instant time) { return spelled(time.time_since_epoch().count()); }
inline std::string spelled_struct(const Status& status) {
  return status ? "ok" : spelled_all(status.error().kind, status.error().message);
}
inline std::string spelled_struct(const Report& report) {
  return std::visit([](const auto& any) { return spelled(any); }, report);
}

template <class Item>
std::string spelled(const Item& item) {
  if constexpr (std::is_same_v<Item, std::string>) {
    return '"' + item + '"';
  } else if constexpr (std::is_scalar_v<Item>) {
    return std::to_string(static_cast<int64_t>(item));
  } else if constexpr (std::ranges::range<Item>) {
    std::string text = "[";
    for (const auto& element : item) text += spelled(element) + " ";
    return text + "]";
  } else if constexpr (!std::is_same_v<Item, Status> && requires { *item; }) {
    return item ? spelled(*item) : "none";
  } else {
    return spelled_struct(item);
  }
}

}  // namespace cuelight::test
