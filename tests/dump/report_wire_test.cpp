#include <functional>

#include "dump/wire_samples.h"

namespace cuelight::test {
namespace {

using testing::HasSubstr;

// Through flat words, with the limits of a frame. The words are gone before the result is used.
template <class Root, class Write, class Read>
auto crossed(Write write, Read read) {
  capnp::MallocMessageBuilder message;
  write(message.initRoot<Root>());
  const kj::Array<capnp::word> words = capnp::messageToFlatArray(message);
  capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 4 * words.size()});
  return read(reader.getRoot<Root>());
}

Result<Interest> cross_interest(const Interest& interest, const Graph& graph = sample_graph()) {
  return crossed<wire::Interest>([&](auto out) { write_interest(out, interest); },
                                 [&](auto in) { return read_interest(in, graph); });
}

Result<ScheduleInfo> cross_outline(const ScheduleInfo& schedule) {
  return crossed<wire::Outline>([&](auto out) { write_schedule_info(out, schedule); }, read_schedule_info);
}

class ReportWire : public testing::Test {
 protected:
  Result<Report> cross(
      const Report& report, const std::function<void()>& on_the_way = [] {}) {
    const auto write = [&](auto out) {
      cargo_ = writer_.write(out, report);
      words_ = out.totalSize().wordCount;
      on_the_way();
    };
    return crossed<wire::Report>(write, [&](auto in) { return reader_.read(in, cargo_, sample_graph()); });
  }

  ReportWriter writer_;
  ReportReader reader_;
  std::vector<Tensor> cargo_;
  size_t words_ = 0;
};

template <class Thing>
struct WireFault {
  void (*make)(Thing&);
  const char* message;
};

template <class Thing, class Cross>
void expect_refusals(Thing (*sample)(), Cross cross, std::initializer_list<WireFault<Thing>> faults) {
  for (const auto& [make, message] : faults) {
    Thing thing = sample();
    make(thing);
    EXPECT_THAT(error_of(cross(thing)), HasSubstr(message));
  }
}

TEST_F(ReportWire, CarriesEveryField) {
  for (const Interest& interest : {sample_interest(), Interest(), Interest{.failures = true}})
    EXPECT_EQ(spelled(must(cross_interest(interest))), spelled(interest));
  for (const ScheduleInfo& schedule : {sample_outline(), ScheduleInfo()})
    EXPECT_EQ(spelled(must(cross_outline(schedule))), spelled(schedule));
  const NodeReport before_steps{.node = NodeId{0}};
  const NodeReport failed{.cause = NodeReport::Cause::kFailed, .node = NodeId{1}, .place = TaskPlace()};
  for (const Report& report :
       std::vector<Report>{sample_input(), sample_node(), before_steps, failed, sample_run(), RunReport()})
    EXPECT_EQ(spelled(must(cross(report))), spelled(report));
}

TEST_F(ReportWire, SendsAScheduleOnlyWhenItChanges) {
  const auto schedule_in = [&](const RunReport& run) {
    return std::get<RunReport>(must(cross(run))).parts.at(0).schedule;
  };
  RunReport run = sample_run();
  const auto first = schedule_in(run);
  const size_t with_schedule = words_;
  must(cross(sample_node()));
  EXPECT_EQ(schedule_in(run), first);
  EXPECT_LT(words_, with_schedule);

  ScheduleInfo other = sample_outline();
  other.work_bytes = 7;
  run.parts.resize(1);
  run.parts[0].schedule.reset();  // The next may get its address.
  run.parts[0].schedule = std::make_shared<ScheduleInfo>(other);
  EXPECT_EQ(schedule_in(run)->work_bytes, 7);

  reader_ = {};
  EXPECT_THAT(error_of(cross(run)), HasSubstr("a schedule that has not come"));
}

TEST_F(ReportWire, DoesNotTakeAnOlderScheduleForOneThatItRefused) {
  must(cross(sample_run()));
  RunReport run = sample_run();
  run.parts[0].begin = Instant::max();
  EXPECT_THAT(error_of(cross(run)), HasSubstr("out of range"));
  run.parts[0].begin = Instant();
  EXPECT_THAT(error_of(cross(run)), HasSubstr("a schedule that has not come"));
}

TEST_F(ReportWire, CarriesLargeLists) {
  constexpr uint32_t kCount = 100'000;
  Graph graph;
  graph.nodes.resize(kCount);
  Interest interest;
  auto schedule = std::make_shared<ScheduleInfo>(sample_outline());
  schedule->steps.resize(kCount, schedule->steps.back());
  PartReport part{.schedule = schedule};
  for (uint32_t index = 0; index < kCount; ++index) {
    interest.nodes[NodeId{index}].outputs = {true};
    part.timeline.push_back({.step = index});
  }
  EXPECT_EQ(must(cross_interest(interest, graph)).nodes.size(), kCount);
  const PartReport read = std::get<RunReport>(must(cross(RunReport{.parts = {part}}))).parts.at(0);
  EXPECT_EQ(read.timeline.at(kCount - 1).step, kCount - 1);
  EXPECT_EQ(spelled(read.schedule->steps.at(kCount - 1)), spelled(schedule->steps.back()));
}

TEST_F(ReportWire, RefusesABadInterest) {
  expect_refusals(sample_interest, [](const Interest& bad) { return cross_interest(bad); },
                  {{[](auto& it) { it.nodes[NodeId{2}]; }, "no node 2,"},
                   {[](auto& it) { it.nodes[NodeId{1}].watched = {ValueId{4}}; }, "no value 4,"},
                   {[](auto& it) { it.scan = Interest::Scan{3}; }, "no kind of scan 3,"},
                   {[](auto& it) { it.record = Interest::Record{3}; }, "no kind of record 3,"}});
  const auto twice = crossed<wire::Interest>([](auto out) { out.initNodes(2); },
                                             [](auto in) { return read_interest(in, sample_graph()); });
  EXPECT_THAT(error_of(twice), HasSubstr("node 0 is wished for twice"));
}

TEST_F(ReportWire, RefusesABadOutline) {
  expect_refusals(sample_outline, cross_outline,
                  {{[](auto& it) { it.output_types[0].dtype = DType{200}; }, "no element type 200"},
                   {[](auto& it) { it.output_types[0].shape = {-1}; }, "[-1]"},
                   {[](auto& it) { it.streams = UINT32_MAX; }, "cannot have 4294967295 streams"},
                   {[](auto& it) { it.steps[2].after = {3}; }, "no step 3,"},
                   {[](auto& it) { it.steps[2].stream = 2; }, "no stream 2,"},
                   {[](auto& it) { it.steps[2].task = 3; }, "no task 3,"},
                   {[](auto& it) { it.steps[2].launch = 2; }, "no launch 2,"},
                   {[](auto& it) { it.launches[1].steps = {3}; }, "no step 3,"},
                   {[](auto& it) { it.launches[1].steps = {}; }, "a launch has no steps"},
                   {[](auto& it) { it.launches[1].streams = {2}; }, "no stream 2,"},
                   {[](auto& it) { it.events[1].after_step = 3; }, "no step 3,"},
                   {[](auto& it) { it.events[0].waits[1].step = 3; }, "no step 3,"}});
}

TEST_F(ReportWire, RefusesABadReport) {
  const auto send = [this](const Report& report) { return cross(report); };
  expect_refusals(sample_input, send,
                  {{[](auto& it) { it.input.slot = 1; }, "a report of run 4 is wrong: there is no input 1,"},
                   {[](auto& it) { it.input.value = ValueId{4}; }, "input 0 is not value 4"}});
  expect_refusals(sample_node, send,
                  {{[](auto& it) { it.cause = NodeReport::Cause{3}; }, "no cause 3,"},
                   {[](auto& it) { it.node = NodeId{2}; }, "no node 2,"},
                   {[](auto& it) { it.node = kNoNode; }, "no node 4294967295,"},
                   {[](auto& it) { it.watched[0].value = ValueId{4}; }, "no value 4,"},
                   {[](auto& it) {
                      it.inputs[1] = {2, kNoValue};
                    },
                    "no value 4294967295,"},
                   {[](auto& it) { it.inputs[1].slot = 3; }, "no slot 3,"},
                   {[](auto& it) { it.outputs[0].slot = 1; }, "no slot 1,"},
                   {[](auto& it) { it.outputs[0].value = ValueId{2}; }, "slot 0 does not hold value 2"},
                   {[](auto& it) { it.inputs[1] = it.inputs[0]; }, "slot 0 is out of order"},
                   {[](auto& it) { it.inputs.pop_back(); }, "elementwise"},
                   {[](auto& it) { it.outputs.clear(); }, "elementwise"},
                   {[](auto& it) {
                      it.inputs[0].tensor = floats({1, 2}, {1, 2});
                    },
                    "elementwise"},
                   {[](auto& it) { it.inputs[0].tensor = it.outputs[0].tensor = Tensor(); }, "elementwise"}});
  expect_refusals(sample_run, send,
                  {{[](auto& it) { it.end = Instant::max(); }, "out of range"},
                   {[](auto& it) { it.parts[0].timeline[1].begin = Instant::min(); }, "out of range"},
                   {[](auto& it) { it.parts[0].timeline[1].step = 3; }, "no step 3,"},
                   {[](auto& it) { it.parts[0].timeline[1].step = 0; }, "step 0 is out of order"},
                   {[](auto& it) { it.parts[0].timeline[1].node = NodeId{2}; }, "no node 2,"},
                   {[](auto& it) { it.parts[0].timeline[1].place.stream = 2; }, "no stream 2,"},
                   {[](auto& it) { it.parts[0].timeline[1].place.task = 3; }, "no task 3,"},
                   {[](auto& it) { it.parts[0].schedule = nullptr; }, "no step 0,"},
                   {[](auto& it) { it.parts[2].sources[1].part = 2; }, "no earlier part 2,"},
                   {[](auto& it) { it.known_inputs = {true}; }, "2 inputs, but says of 1"}});
  const auto torn =
      crossed<wire::Report>([](auto out) { out.initRunEnded().initMessages(1)[0].initFrame(9); },
                            [&](auto in) { return reader_.read(in, {}, sample_graph()); });
  EXPECT_THAT(error_of(torn), HasSubstr("a frame of 9 bytes"));
}

TEST_F(ReportWire, RefusesTooMuchCargoOrTooLittle) {
  const auto samples = [] { return std::vector<Report>{sample_input(), sample_node(), sample_run()}; };
  for (const Report& report : samples())
    EXPECT_THAT(error_of(cross(report, [&] { cargo_.pop_back(); })), HasSubstr("but came with"));
  for (const Report& report : samples())
    EXPECT_THAT(error_of(cross(report, [&] { cargo_.emplace_back(); })), HasSubstr("but came with"));
}

}  // namespace
}  // namespace cuelight::test
