#include "cuelight/dump/profile.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "dump/hand_reports.h"
#include "support/scratch_folder.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class ProfileJson : public testing::Test {
 protected:
  // Steps 0 and 1 on stream 0 and step 2 on stream 1 are a super kernel, which step 3 follows on stream 0.
  // Step 1 is a MatMul with a Relu fused into it.
  void start(const std::string& first_name = "top") {
    GraphBuilder builder;
    const ValueId top = builder.node("Sin", {builder.input("x", {4, 4})}, {}, first_name);
    const ValueId product =
        builder.node("MatMul", {top, builder.constant(random_floats({4, 4}, 1))}, {}, "left");
    const ValueId left = builder.node("Relu", {product}, {}, "relu");
    const Plan plan =
        builder.plan({builder.node("Max", {left, builder.node("Neg", {top}, {}, "right")}, {}, "last")});
    Schedule schedule = must(schedule_of(plan));
    schedule.placement.stream_count = 2;
    schedule.placement.origins = {{"scope"}, {}};
    schedule.placement.tasks = {
        {}, {}, {StreamId{1}, LaunchId{0}, 1, {StepId{0}}}, {StreamId{0}, LaunchId{1}, 2, {StepId{2}}}};
    schedule.wiring = wire_up(schedule.placement);
    schedule_ = std::make_shared<ScheduleInfo>(schedule_info(schedule));
    profile_ = make_profile(folder_ / "p.json");
    attached_ = profile_->attach(observed_by_hand(plan, first_name));
    origin_ = std::chrono::steady_clock::now();
  }

  Instant at(int64_t time) const { return origin_ + std::chrono::nanoseconds(time); }

  PartReport part(const std::string& worker, int64_t begin,
                  std::vector<PartReport::Source> sources = {}) const {
    PartReport part{worker, at(begin), at(begin + 10'000), schedule_, {}, std::move(sources)};
    const std::pair<int, int> times[] = {{1, 1002}, {1002, 5009}, {1500, 3500}, {6000, 6007}};
    for (uint32_t step = 0; step < 4; ++step)
      part.timeline.push_back(
          {.step = step, .begin = at(begin + times[step].first), .end = at(begin + times[step].second)});
    return part;
  }

  RunReport report(uint64_t run, int64_t begin) const {
    return {.run = run, .begin = at(begin), .end = at(begin + 10'000), .parts = {part("", begin)}};
  }

  static int64_t nanoseconds(const nlohmann::json& time) { return std::llround(time.get<double>() * 1000); }

  // The step or part that the end of an arrow lies in.
  static std::string slice_at(const nlohmann::json& events, const nlohmann::json& end) {
    for (const nlohmann::json& event : events) {
      if (event.value("cat", "") != (end.at("cat") == "event" ? "step" : "part")) continue;
      if (event.at("pid") != end.at("pid") || event.at("tid") != end.at("tid")) continue;
      const int64_t into = nanoseconds(end.at("ts")) - nanoseconds(event.at("ts"));
      if (into >= 0 && into < nanoseconds(event.at("dur"))) return event.at("name");
    }
    return "nothing";
  }

  // Slices become "<track>: <name> <begin>-<end>", from the first one's begin, and arrows "<from> > <to>". A
  // worker's tracks are "<process>/<track>".
  void finish() {
    must(profile_->detach());
    const nlohmann::json events = nlohmann::json::parse(folder_.read("p.json")).at("traceEvents");
    std::map<int, std::string> prefixes;
    std::map<std::pair<int, int>, std::string> tracks;
    std::map<int, std::string> sources;
    int64_t zero = 0;
    for (const nlohmann::json& event : events) {
      const std::string name = event.at("name");
      const std::string phase = event.at("ph");
      const std::pair<int, int> track(event.at("pid"), event.value("tid", 0));
      if (phase == "M") {
        const std::string given = event.at("args").at("name");
        if (name == "thread_name") {
          EXPECT_TRUE(tracks.emplace(track, prefixes.at(track.first) + given).second);
          continue;
        }
        EXPECT_TRUE(prefixes.emplace(track.first, track.first == 1 ? "" : given + "/").second);
        (track.first == 1 ? process_ : workers_.emplace_back()) = given;
        continue;
      }
      if (slices_.empty()) zero = nanoseconds(event.at("ts"));
      const int64_t begin = nanoseconds(event.at("ts")) - zero;
      if (phase == "X") {
        slices_.push_back(
            fmt::format("{}: {} {}-{}", tracks.at(track), name, begin, begin + nanoseconds(event.at("dur"))));
        arguments_[name] = event.at("args").dump();
        continue;
      }
      const bool is_transfer = name == "transfer";
      const std::string end = slice_at(events, event) + (is_transfer ? fmt::format(" @{}", begin) : "");
      if (phase == "s") {
        EXPECT_TRUE(sources.emplace(event.at("id"), end).second);
        continue;
      }
      const std::string arrow = sources.at(event.at("id")) + " > " + end;
      is_transfer ? transfers_.push_back(arrow + " " + event.at("args").dump()) : arrows_.push_back(arrow);
    }
  }

  ScratchFolder folder_;
  std::shared_ptr<const ScheduleInfo> schedule_;
  std::shared_ptr<Profile> profile_;
  Result<Interest> attached_;
  Instant origin_;
  std::string process_;
  std::vector<std::string> slices_;
  std::vector<std::string> arrows_;
  std::vector<std::string> workers_;
  std::vector<std::string> transfers_;
  std::map<std::string, std::string> arguments_;
};

TEST_F(ProfileJson, NestsStepsInSuperKernelsAndLinksEvents) {
  start();
  EXPECT_TRUE(must(attached_).timeline);
  must(profile_->run_ended(report(5, 0)));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "p.json"));
  finish();
  EXPECT_EQ(folder_.entry_count(), 1);
  EXPECT_EQ(process_, "top on cpu");
  EXPECT_THAT(slices_,
              ElementsAre("runs: run 5 0-10000", "stream 0: scope 1-5009", "stream 1: scope 1500-3500",
                          "stream 0: top 1-1002", "stream 0: left 1002-5009", "stream 1: right 1500-3500",
                          "stream 0: last 6000-6007"));
  EXPECT_THAT(arrows_, ElementsAre("top > right", "right > last"));
  EXPECT_EQ(arguments_["left"], R"({"cores":1,"fused":["relu"],"kernel":"MatMul","run":5,"task":1})");
  EXPECT_EQ(arguments_["last"], R"({"cores":2,"kernel":"Max","run":5,"task":2})");
  EXPECT_EQ(arguments_["scope"], R"({"cores":1,"run":5,"steps":3})");
}

TEST_F(ProfileJson, PutsRunsThatOverlapOnFurtherTracks) {
  start();
  for (const auto& [run, begin] : {std::pair(0, 0), {2, 10'000}, {1, 5000}, {3, 16'000}})
    must(profile_->run_ended(report(run, begin)));
  finish();
  EXPECT_THAT(slices_, testing::IsSupersetOf({"runs: run 2 10000-20000", "runs (lane 1): run 1 5000-15000",
                                              "stream 1 (lane 1): right 6500-8500",
                                              "runs (lane 1): run 3 16000-26000"}));
  EXPECT_EQ(arrows_.size(), 8);
}

TEST_F(ProfileJson, GivesEachWorkerAProcessAndLinksTransfers) {
  start();
  must(profile_->run_ended({.run = 7,
                            .begin = at(0),
                            .end = at(50'000),
                            .parts = {part("a:1", 100), part("b:2", 20'000, {{0, 64}}),
                                      part("c:3", 35'000, {{0, 8}, {1, 1ULL << 33}})}}));
  finish();
  EXPECT_THAT(workers_, ElementsAre("a:1", "b:2", "c:3"));
  ASSERT_EQ(slices_.size(), 22);
  EXPECT_THAT(
      std::vector(slices_.begin(), slices_.begin() + 9),
      ElementsAre("runs: run 7 0-50000", "a:1/parts: run 7, part 0 100-10100", "a:1/stream 0: scope 101-5109",
                  "a:1/stream 1: scope 1600-3600", "a:1/stream 0: top 101-1102",
                  "a:1/stream 0: left 1102-5109", "a:1/stream 1: right 1600-3600",
                  "a:1/stream 0: last 6100-6107", "b:2/parts: run 7, part 1 20000-30000"));
  EXPECT_EQ(slices_.back(), "c:3/stream 0: last 41000-41007");
  EXPECT_THAT(arrows_, ElementsAre("top > right", "right > last", "top > right", "right > last",
                                   "top > right", "right > last"));
  EXPECT_THAT(transfers_, ElementsAre(R"(run 7, part 0 @10099 > run 7, part 1 @20000 {"bytes":64})",
                                      R"(run 7, part 0 @10099 > run 7, part 2 @35000 {"bytes":8})",
                                      R"(run 7, part 1 @29999 > run 7, part 2 @35000 {"bytes":8589934592})"));
  EXPECT_EQ(arguments_["run 7, part 2"], R"({"part":2,"run":7})");
  EXPECT_EQ(profile_->costs().at(0).calls, 3);
}

TEST_F(ProfileJson, KeepsLanesForEachWorkerWhateverItHolds) {
  start();
  const auto run = [&](uint64_t number, int64_t begin, std::vector<PartReport> parts) {
    must(profile_->run_ended(
        {.run = number, .begin = at(begin), .end = at(begin + 30'000), .parts = std::move(parts)}));
  };
  run(0, 0, {part("a:1", 0), part("b:2", 10'000, {{0, 1}})});
  run(1, 5000, {part("a:1", 5000), part("b:2", 20'000, {{0, 1}})});
  // The first worker is lost, and the other gets a part with another schedule.
  PartReport whole = part("b:2", 40'000);
  auto renamed = std::make_shared<ScheduleInfo>(*schedule_);
  renamed->steps[3].name = "other";
  whole.schedule = renamed;
  run(2, 40'000, {whole});
  finish();
  EXPECT_THAT(workers_, ElementsAre("a:1", "b:2"));
  EXPECT_THAT(slices_, testing::IsSupersetOf(
                           {"runs (lane 1): run 1 5000-35000", "a:1/parts (lane 1): run 1, part 0 5000-15000",
                            "a:1/stream 1 (lane 1): right 6500-8500", "b:2/parts: run 1, part 1 20000-30000",
                            "b:2/stream 0: last 26000-26007", "b:2/parts: run 2, part 0 40000-50000",
                            "b:2/stream 0: other 46000-46007"}));
}

TEST_F(ProfileJson, PointsTransfersForwardWhenClocksDisagree) {
  start();
  must(profile_->run_ended(
      {.begin = at(0),
       .end = at(50'000),
       .parts = {part("a:1", 1000), part("b:2", 9000, {{0, 1}}), part("c:3", 8000, {{1, 2}})}}));
  finish();
  EXPECT_THAT(transfers_, ElementsAre(R"(run 0, part 0 @9000 > run 0, part 1 @9000 {"bytes":1})",
                                      R"(run 0, part 1 @9000 > run 0, part 2 @9000 {"bytes":2})"));
}

TEST_F(ProfileJson, ShowsWhatAFailedRunGotTo) {
  start();
  RunReport failed = report(0, 0);
  failed.outcome = invalid("\"broken\"");
  failed.parts[0].timeline.resize(1);
  must(profile_->run_ended(failed));
  must(profile_->run_ended(
      {.run = 1, .outcome = invalid("no schedule"), .begin = failed.end, .end = failed.end}));
  finish();
  EXPECT_THAT(slices_, UnorderedElementsAre("runs: run 0 0-10000", "stream 0: scope 1-1002",
                                            "stream 0: top 1-1002", "runs: run 1 10000-10000"));
  EXPECT_THAT(arrows_, ElementsAre());
  EXPECT_EQ(arguments_["run 0"], R"({"error":"\"broken\"","run":0})");
  EXPECT_EQ(profile_->costs().size(), 1);
}

TEST_F(ProfileJson, IsValidForAnyName) {
  const std::string odd = std::string("../\"a\"\\\n{}\0", 11) + "卷积" + std::string(300, 'x');
  start(odd + "\xff");
  must(profile_->run_ended(report(0, 0)));
  finish();
  EXPECT_TRUE(arguments_.contains(odd + "\uFFFD"));
  EXPECT_EQ(process_, odd + "\uFFFD on cpu");
}

TEST_F(ProfileJson, PutsNoBackslashBeforeAClosingQuote) {
  start(R"(a\\)");
  must(profile_->run_ended(report(0, 0)));
  finish();
  EXPECT_TRUE(arguments_.contains(R"(a\\)"));
  EXPECT_EQ(folder_.read("p.json").find("\\\""), std::string::npos);
}

TEST_F(ProfileJson, SumsCostsOverRunsAndSchedules) {
  start();
  for (int run = 0; run < 100; ++run) {
    schedule_ = std::make_shared<ScheduleInfo>(*schedule_);
    must(profile_->run_ended(report(run, run * 10'000)));
  }
  std::vector<std::string> lines;
  for (const StepCost& cost : profile_->costs()) {
    lines.push_back(fmt::format("{} {} {} {} {:.1f}", cost.node, cost.kernel, cost.fused_nodes, cost.calls,
                                cost.seconds * 1e6));
  }
  EXPECT_THAT(lines, ElementsAre("left MatMul 1 100 400.7", "right Neg 0 100 200.0", "top Sin 0 100 100.1",
                                 "last Max 0 100 0.7"));
  EXPECT_GT(std::filesystem::directory_iterator(folder_.path())->file_size(), 50'000);  // It streams.
  finish();
  EXPECT_EQ(slices_.size(), 700);
}

TEST_F(ProfileJson, ReplacesOnlyJson) {
  for (const std::string& old :
       {std::string("\x08\x07model"), std::string(R"({"dump": {}})"), std::string("1\0x", 3)}) {
    folder_.write("p.json", old);
    start();
    EXPECT_THAT(error_of(attached_), HasSubstr("p.json': that would replace a file that is not a profile"));
    EXPECT_EQ(folder_.read("p.json"), old);
  }
  folder_.write("p.json", "");
  for (const char* name : {"first", "second"}) {
    start(name);
    finish();
    EXPECT_THAT(process_, HasSubstr(name));
  }
  start();
  folder_.write("p.json", "came meanwhile");
  EXPECT_THAT(error_of(profile_->detach()), HasSubstr("not a profile"));
  EXPECT_EQ(folder_.entry_count(), 1);
}

TEST_F(ProfileJson, ChecksItsPathAtOnce) {
  EXPECT_THAT(error_of(make_profile(folder_ / "no/p.json")->attach({})), HasSubstr("folder does not exist"));
  EXPECT_THAT(error_of(make_profile(folder_.path())->attach({})), HasSubstr("not a regular file"));
  EXPECT_THAT(error_of(make_profile(folder_ / std::string(300, 'p'))->attach({})), HasSubstr("too long"));
}

TEST_F(ProfileJson, WritesThroughALink) {
  std::filesystem::create_symlink(folder_.write("real.json", ""), folder_ / "p.json");
  start();
  finish();
  EXPECT_THAT(folder_.read("real.json"), HasSubstr("top on cpu"));
}

TEST_F(ProfileJson, LeavesNoPartWhenSpaceRunsOut) {
  start();
  finish();
  const std::string earlier = folder_.read("p.json");
  for (const int runs : {1, 1000}) {
    start();
    Status status;
    {
      const FileSizeCap cap(500);
      for (int run = 0; run < runs && status; ++run) status = profile_->run_ended(report(run, run * 10'000));
      if (const Status detached = profile_->detach(); status) status = detached;
    }
    EXPECT_THAT(error_of(status), HasSubstr("p.json': File too large"));
    EXPECT_EQ(folder_.entry_count(), 1);
    EXPECT_EQ(folder_.read("p.json"), earlier);
  }
}

}  // namespace
}  // namespace cuelight::test
