#include "cuelight/dump/trace.h"

#include <gmock/gmock.h>

#include <cstring>

#include "cuelight/dump/tracing/trace_format.h"
#include "cuelight/dump/tracing/trace_index.h"
#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/support/file.h"
#include "dump/hand_reports.h"
#include "support/scratch_folder.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class TraceFile : public testing::Test {
 protected:
  static Plan small_plan(int seed = 99) {
    GraphBuilder builder;
    const ValueId weight = builder.constant(random_floats({5}, seed));
    return builder.plan({builder.node("Sin", {builder.node("Add", {builder.input("x", {5}), weight})})});
  }

  RunReport report(uint64_t run) const {
    const Frame launch = make_frame(RunId{7}, [](auto message) { message.initLaunch().setCores(2); });
    return {
        .run = run,
        .end = Instant() + std::chrono::milliseconds(250),
        .schedule = schedule_,
        .is_recorded = true,
        .inputs = {{"x", random_floats({5}, run)}, {"none", int64s({0, 2}, {})}, {"ids", int64s({}, {9})}},
        .output_hashes = {kOutputHash + run},
        .launch_order = {0},
        .messages = {{"device", launch}}};
  }

  RunReport failed_report(uint64_t run) const {
    RunReport failed = report(run);
    failed.outcome = unavailable("no room");
    failed.output_hashes.clear();
    return failed;
  }

  // The file's size after the model, and after each run.
  std::vector<size_t> record(const std::vector<RunReport>& reports, const std::string& stem = "net") const {
    const auto recorder = make_recorder(path_);
    EXPECT_EQ(must(recorder->attach(observed_by_hand(plan_, stem))).record, Interest::Record::kAlways);
    std::vector<size_t> sizes = {std::filesystem::file_size(path_)};
    for (const RunReport& one : reports) {
      must(recorder->run_ended(one));
      sizes.push_back(std::filesystem::file_size(path_));
    }
    must(recorder->detach());
    return sizes;
  }

  // A new file each time, as truncating one makes some file systems flush it.
  Result<Trace> open(const std::string& bytes) const {
    std::filesystem::remove(folder_ / "copy");
    return Trace::open(folder_.write("copy", bytes));
  }

  // The first thing that a reader of all of it is told.
  std::string first_error(const std::string& bytes) const {
    const Result<Trace> trace = open(bytes);
    if (!trace) return trace.error().message;
    for (size_t model = 0; model < trace->models().size(); ++model) {
      if (const auto plan = trace->plan(model); !plan) return plan.error().message;
    }
    for (size_t index = 0; index < trace->run_count(); ++index) {
      if (const auto run = trace->run(index); !run) return run.error().message;
    }
    return trace->early_end();
  }

  std::string attach_error() const { return error_of(make_recorder(path_)->attach(observed_by_hand(plan_))); }

  static constexpr uint64_t kOutputHash = 0x1122334455667700;
  ScratchFolder folder_;
  std::filesystem::path path_ = folder_ / "t.trace";
  Plan plan_ = small_plan();
  std::shared_ptr<const Schedule> schedule_ = std::make_shared<Schedule>(must(schedule_of(plan_)));
};

TEST_F(TraceFile, ReadsBackWhatWasReported) {
  RunReport unscheduled = failed_report(1);
  unscheduled.schedule = nullptr;
  unscheduled.launch_order.clear();
  record({report(0), unscheduled});
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path_).permissions(), perms::owner_read | perms::owner_write);

  // Each outlives its Trace.
  const TracedRun run = must(must(Trace::open(path_)).run(0));
  const auto plan = must(must(Trace::open(path_)).plan(0));
  EXPECT_TRUE(run.outcome);
  EXPECT_EQ(run.seconds, 0.25);
  ASSERT_EQ(run.inputs.size(), 3);
  for (size_t index = 0; index < 3; ++index) {
    EXPECT_EQ(run.inputs[index].name, report(0).inputs[index].name);
    EXPECT_TRUE(same_bits(run.inputs[index].tensor, report(0).inputs[index].tensor));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(run.inputs[index].tensor.data()) % kTensorAlignment, 0);
  }
  EXPECT_THAT(run.output_hashes, ElementsAre(kOutputHash));
  EXPECT_THAT(run.launch_order, ElementsAre(0));
  EXPECT_EQ(run.program_digest, store(*schedule_).program_digest);
  ASSERT_EQ(run.messages.size(), 1);
  EXPECT_EQ(run.messages[0].actor, "device");
  EXPECT_EQ(run.messages[0].kind, "launch");
  EXPECT_THAT(run.messages[0].text, HasSubstr("cores = 2"));

  const Tensor weight = plan->graph->values.front().constant.value_or(Tensor());
  EXPECT_TRUE(same_bits(weight, random_floats({5}, 99)));
  EXPECT_NE(find_placement(*plan, schedule_->program, 2), nullptr);

  const Trace trace = must(Trace::open(path_));
  ASSERT_EQ(trace.models().size(), 1);
  const TracedModel& model = trace.models()[0];
  EXPECT_THAT((std::vector{model.name, model.device, model.instruction_set, model.version}),
              ElementsAre("net", "cpu", "AVX2", "1.2.3"));
  EXPECT_EQ(model.cores, 2);
  const TracedRun failed = must(trace.run(1));
  ASSERT_EQ(error_of(failed.outcome), "no room");
  EXPECT_EQ(failed.outcome.error().kind, ErrorKind::kUnavailable);
  EXPECT_EQ(failed.run, 1);
  EXPECT_EQ(failed.program_digest, 0);
  EXPECT_THAT(error_of(trace.run(2)), HasSubstr("has only 2"));
  EXPECT_THAT(error_of(trace.plan(1)), HasSubstr("has only 1"));
}

TEST_F(TraceFile, HoldsARunOfWorkersWithoutASchedule) {
  RunReport remote = report(0);
  remote.schedule = nullptr;
  remote.known_inputs = {false, false, true};
  record({remote, report(1)});
  const Trace trace = must(Trace::open(path_));
  const TracedRun run = must(trace.run(0));
  EXPECT_TRUE(run.outcome);
  EXPECT_EQ(run.known_inputs, remote.known_inputs);
  EXPECT_EQ(run.program_digest, 0);
  EXPECT_THAT(run.launch_order, ElementsAre());
  EXPECT_THAT(run.output_hashes, ElementsAre(kOutputHash));
  EXPECT_TRUE(must(trace.run(1)).known_inputs.empty());
}

TEST_F(TraceFile, HoldsEachScheduleOfItsRunsOnce) {
  plan_.schedules.push_back(store(must(schedule_of(plan_, 4))));
  std::vector<RunReport> reports = {report(0), report(1), report(2), report(3)};
  reports[1].schedule = std::make_shared<Schedule>(must(schedule_of(plan_, 3)));
  reports[2].schedule = std::make_shared<Schedule>(*schedule_);
  const std::vector<size_t> sizes = record(reports);
  EXPECT_LT(sizes[3] - sizes[2], sizes[1] - sizes[0]);
  EXPECT_EQ(sizes[4] - sizes[3], sizes[3] - sizes[2]);
  const auto plan = must(must(Trace::open(path_)).plan(0));
  ASSERT_EQ(plan->schedules.size(), 2);
  EXPECT_EQ(plan->schedules[0].placement.device_cores, 2);
  EXPECT_EQ(plan->schedules[1].placement.device_cores, 3);
}

TEST_F(TraceFile, WritesAForgottenScheduleAgain) {
  constexpr size_t kSchedules = 4100;
  const auto recorder = make_recorder(path_);
  must(recorder->attach(observed_by_hand(plan_)));
  for (size_t run = 0; run <= kSchedules; ++run) {
    const auto schedule = std::make_shared<Schedule>(*schedule_);
    schedule->placement.arena_bytes = run % kSchedules;
    must(recorder->run_ended({.run = run, .schedule = schedule, .is_recorded = true}));
  }
  const Trace trace = must(Trace::open(path_));
  EXPECT_EQ(must(trace.run(kSchedules)).run, kSchedules);
  EXPECT_EQ(must(trace.plan(0))->schedules.size(), kSchedules);
  const TraceIndex index = must(index_trace(*must(InputFile::open(path_))));
  EXPECT_EQ(std::ranges::count(index.records, RecordHead::Type::kSchedule, &TraceIndex::Record::type),
            kSchedules + 1);
}

TEST_F(TraceFile, OpensWithItsWholeRunsWhereverItIsCut) {
  const std::vector<size_t> sizes = record({report(0), failed_report(1)});
  const std::string bytes = folder_.read("t.trace");
  EXPECT_EQ(first_error(bytes), "");
  for (size_t size = 0; size < bytes.size(); ++size) {
    const Trace trace = must(open(bytes.substr(0, size)));
    ASSERT_THAT(trace.early_end(), HasSubstr(fmt::format("cut off at byte {},", size)));
    ASSERT_FALSE(trace.is_damaged()) << size;
    ASSERT_EQ(trace.models().size(), size >= sizes[0]) << size;
    ASSERT_EQ(trace.run_count(), size >= sizes[1]) << size;
    if (size >= sizes[1]) {
      ASSERT_TRUE(trace.run(0) && trace.plan(0)) << size;
    }
  }
  const std::pair<size_t, const char*> places[] = {
      {3, "within its header"},         {64, "after its header"},
      {sizes[0] - 1, "within model 0"}, {sizes[0] + 70, "within the schedule for run 0"},
      {sizes[1], ", after run 0"},      {sizes[1] + 1, "the head of the record after run 0"},
      {sizes[2] - 1, "within run 1"}};
  for (const auto& [size, place] : places) EXPECT_THAT(first_error(bytes.substr(0, size)), HasSubstr(place));
}

TEST_F(TraceFile, KeepsARunThatTheHeaderHasNotCountedYet) {
  record({report(0)});
  const std::string older_header = folder_.read("t.trace").substr(0, sizeof(TraceHeader));
  record({report(0)});
  const Trace trace = must(open(folder_.read("t.trace").replace(0, older_header.size(), older_header)));
  EXPECT_EQ(trace.run_count(), 2);
  EXPECT_EQ(trace.early_end(), "");
}

TEST_F(TraceFile, NoticesEveryChangedByte) {
  record({report(0), failed_report(1)});
  const std::string bytes = folder_.read("t.trace");
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] = static_cast<char>(changed[at] ^ (1 << at % 8));
    const std::string said = first_error(changed);
    ASSERT_NE(said, "") << at;
    ASSERT_THAT(said, testing::Not(HasSubstr("cut off"))) << at;
  }
}

TEST_F(TraceFile, BlamesAChangedInputOrHashOnItsRunAlone) {
  record({report(0), report(1), report(2)});
  const Tensor input = report(1).inputs[0].tensor;
  const uint64_t hash = kOutputHash + 1;
  const std::pair<std::string_view, const char*> parts[] = {
      {{reinterpret_cast<const char*>(input.data()), input.bytes().size()}, "input 'x' has changed"},
      {{reinterpret_cast<const char*>(&hash), sizeof hash}, "output hashes"}};
  for (const auto& [part, blame] : parts) {
    std::string bytes = folder_.read("t.trace");
    bytes.at(bytes.find(part)) ^= 1;
    const Trace trace = must(open(bytes));
    EXPECT_EQ(trace.early_end(), "");
    EXPECT_THAT(error_of(trace.run(1)), testing::AllOf(HasSubstr("run 1 of"), HasSubstr(blame)));
    EXPECT_TRUE(trace.run(0) && trace.run(2));
  }
}

TEST_F(TraceFile, ChecksRecordsAlsoWhenTheirChecksumsAreRight) {
  record({report(0)});
  const std::string bytes = folder_.read("t.trace");
  std::string errors;
  RecordHead old;
  for (size_t start = sizeof(TraceHeader); start < bytes.size();
       start += sizeof old + old.message_bytes + old.blob_bytes) {
    std::memcpy(&old, &bytes[start], sizeof old);
    for (size_t bit = 0; bit < 8 * (sizeof old + old.message_bytes); ++bit) {
      std::string changed = bytes;
      changed[start + bit / 8] = static_cast<char>(changed[start + bit / 8] ^ (1 << bit % 8));
      RecordHead head;
      std::memcpy(&head, &changed[start], sizeof head);
      head.message_checksum =
          trace_checksum(std::as_bytes(std::span(changed)).subspan(start + sizeof head, old.message_bytes));
      head.checksum = head.expected_checksum(start);
      std::memcpy(&changed[start], &head, sizeof head);
      errors += first_error(changed);
    }
  }
  for (const char* kind : {"is damaged", "malformed", "unknown element type", "does not fit", "has no launch",
                           "belong to no input", "schedule is not in the trace", "cores"}) {
    EXPECT_NE(errors.find(kind), std::string::npos) << kind;
  }
}

TEST_F(TraceFile, NamesWhatItCannotRead) {
  record({});
  std::string bytes = folder_.read("t.trace");
  bytes[offsetof(TraceHeader, version)] = 9;
  EXPECT_THAT(first_error(bytes), HasSubstr("copy': the trace has the newer format version 9"));
  EXPECT_THAT(first_error("hello"), HasSubstr("copy': it is not a trace"));
  EXPECT_THAT(first_error(bytes.substr(bytes.find("CUELPLAN"))), HasSubstr("it is a plan, not a trace"));
}

TEST_F(TraceFile, AppendsAModelToAnEmptyFileOrAWholeTrace) {
  folder_.write("t.trace", "");
  record({report(0)}, "first");
  record({report(0), report(1)}, "second");
  EXPECT_EQ(first_error(folder_.read("t.trace")), "");
  const Trace trace = must(Trace::open(path_));
  ASSERT_EQ(trace.run_count(), 3);
  EXPECT_EQ(trace.models().at(must(trace.run(0)).model).name, "first");
  EXPECT_EQ(trace.models().at(must(trace.run(2)).model).name, "second");
  EXPECT_EQ(must(trace.run(2)).run, 1);
}

TEST_F(TraceFile, LeavesAnyOtherFileAsItIs) {
  const std::vector<size_t> sizes = record({report(0)});
  const std::string whole = folder_.read("t.trace");
  const std::pair<std::string, const char*> files[] = {
      {"a model", "not a trace"}, {std::string(whole).replace(sizes[0] + 9, 1, "!"), "damaged"}};
  for (const auto& [bytes, why] : files) {
    folder_.write("t.trace", bytes);
    EXPECT_THAT(attach_error(), testing::AllOf(HasSubstr("t.trace"), HasSubstr(why)));
    EXPECT_EQ(folder_.read("t.trace"), bytes);
  }
  path_ = folder_.path();
  EXPECT_THAT(attach_error(), HasSubstr("Is a directory"));
}

TEST_F(TraceFile, GoesOnAfterItsWholeRunsWhereverItIsCut) {
  const std::vector<size_t> sizes = record({report(0), report(1)});
  const std::string whole = folder_.read("t.trace");
  for (size_t size = 0; size < whole.size(); ++size) {
    std::filesystem::remove(path_);
    folder_.write("t.trace", whole.substr(0, size));
    record({report(7)}, "again");
    ASSERT_EQ(first_error(folder_.read("t.trace")), "") << size;
    const Trace trace = must(Trace::open(path_));
    ASSERT_EQ(trace.run_count(), 1 + (size >= sizes[1])) << size;
    ASSERT_EQ(must(trace.run(0)).run, size >= sizes[1] ? 0 : 7) << size;
    ASSERT_EQ(trace.models().back().name, "again");
  }
}

TEST_F(TraceFile, NeverGivesWhatIsWrittenInItsPlaceAfterOpening) {
  record({report(0)});
  const Trace trace = must(Trace::open(path_));
  const TracedRun run = must(trace.run(0));
  const auto plan = must(trace.plan(0));
  const uintmax_t size = std::filesystem::file_size(path_);

  std::filesystem::resize_file(path_, 0);
  EXPECT_THAT(error_of(trace.run(0)), HasSubstr("changed"));
  EXPECT_THAT(error_of(trace.plan(0)), HasSubstr("changed"));
  plan_ = small_plan(98);
  record({report(1)});
  ASSERT_EQ(std::filesystem::file_size(path_), size);
  EXPECT_THAT(error_of(trace.run(0)), HasSubstr("changed"));
  EXPECT_THAT(error_of(trace.plan(0)), HasSubstr("changed"));

  EXPECT_TRUE(same_bits(run.inputs[0].tensor, report(0).inputs[0].tensor));
  EXPECT_TRUE(same_bits(plan->graph->values.front().constant.value_or(Tensor()), random_floats({5}, 99)));
}

TEST_F(TraceFile, TakesOneRecorderAtATime) {
  const auto first = make_recorder(path_);
  must(first->attach(observed_by_hand(plan_)));
  EXPECT_THAT(attach_error(), HasSubstr("another recorder"));
  must(first->run_ended(report(0)));
  must(first->detach());
  EXPECT_EQ(attach_error(), "(no error)");
  EXPECT_EQ(first_error(folder_.read("t.trace")), "");
}

TEST_F(TraceFile, RecordsOnlyFailuresIfAskedTo) {
  const auto recorder = make_recorder(path_, Interest::Record::kOnFailure);
  EXPECT_EQ(must(recorder->attach(observed_by_hand(plan_))).scan, Interest::Scan::kSteps);
  must(recorder->run_ended({.run = 0}));
  EXPECT_EQ(folder_.entry_count(), 0);
  must(recorder->run_ended(failed_report(1)));
  must(recorder->run_ended(report(2)));
  must(recorder->run_ended(failed_report(3)));
  const Trace trace = must(Trace::open(path_));
  EXPECT_EQ(trace.early_end(), "");
  EXPECT_EQ(trace.models().size(), 1);
  ASSERT_EQ(trace.run_count(), 2);
  EXPECT_EQ(must(trace.run(1)).run, 3);
}

TEST_F(TraceFile, KeepsOnlyWholeRecordsWhenSpaceRunsOut) {
  const std::vector<size_t> sizes = record({report(0), report(1)});
  for (const size_t most_bytes : {size_t{10}, sizes[0] - 1, sizes[1] + 100}) {
    std::filesystem::remove(path_);
    const std::string error = [&] {
      const FileSizeCap cap(most_bytes);
      const auto recorder = make_recorder(path_);
      if (const auto attached = recorder->attach(observed_by_hand(plan_)); !attached)
        return error_of(attached);
      must(recorder->run_ended(report(0)));
      return error_of(recorder->run_ended(report(1)));
    }();
    EXPECT_THAT(error, HasSubstr("t.trace': File too large"));
    EXPECT_EQ(folder_.entry_count(), most_bytes > sizes[0]);
  }
  const std::string kept = folder_.read("t.trace");
  EXPECT_EQ(kept.size(), sizes[1]);
  EXPECT_EQ(first_error(kept), "");

  const std::string error = [&] {
    const FileSizeCap cap(sizes[1] + 100);
    return attach_error();
  }();
  EXPECT_THAT(error, HasSubstr("File too large"));
  EXPECT_EQ(folder_.read("t.trace"), kept);
}

}  // namespace
}  // namespace cuelight::test
