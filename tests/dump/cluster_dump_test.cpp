#include <nlohmann/json.hpp>

#include "cuelight/dump/trace.h"
#include "dump/fed_dump.h"

namespace cuelight::test {
namespace {

class DumpOfWorkers : public testing::Test {
 protected:
  // One run, in which the second node runs on a worker.
  void feed(const std::string& settings, NodeReport::Cause cause, const Status& outcome = {}) {
    const std::string text =
        fmt::format(R"({{"dump": {{"dump_path": "{}", {}}}}})", (folder_ / "out").native(), settings);
    dump_ = must(make_dump(folder_.write("acl.json", text)));
    must(dump_->attach(observed_by_hand(plan_)));
    NodeReport report = wished_report(*plan_.graph, NodeId{1}, {.outputs = {true}}, 0);
    report.cause = cause;
    report.worker = "10.0.0.7:7000";
    must(dump_->node_ran(report));
    must(dump_->run_ended({.outcome = outcome, .is_recorded = true, .inputs = {{"x", floats({1}, {3})}}}));
  }

  std::string read(const std::string& name) const {
    return folder_.read((dump_->summary().folder / name).native());
  }

  ScratchFolder folder_;
  Plan plan_ = chain_of({{"first", "Add", "a"}, {"second", "Div", "b"}});
  std::shared_ptr<Dump> dump_;
};

TEST_F(DumpOfWorkers, NamesTheWorkerInTheIndexButNotInPaths) {
  feed(R"("dump_list": [{}])", NodeReport::Cause::kWished);
  const nlohmann::json line = nlohmann::json::parse(read("index.jsonl"));
  EXPECT_EQ(line.at("device"), "10.0.0.7:7000/cpu");
  EXPECT_EQ(line.at("file"), "cpu/net/0/0001.Div.second.output0.npy");
}

TEST_F(DumpOfWorkers, NamesTheWorkerInStatistics) {
  feed(R"("dump_data": "stats", "dump_list": [{}])", NodeReport::Cause::kWished);
  EXPECT_THAT(read("statistics.csv"), testing::HasSubstr(R"(output0,,"'10.0.0.7:7000/cpu",1,1,)"));
}

TEST_F(DumpOfWorkers, LeavesAFailureAndItsTraceWithoutASchedule) {
  feed(R"("dump_scene": "lite_exception")", NodeReport::Cause::kFailed, invalid("it broke"));
  const nlohmann::json exception = nlohmann::json::parse(read("cpu/net/0/exception.json"));
  EXPECT_EQ(exception.at("device"), "10.0.0.7:7000/cpu");
  EXPECT_EQ(exception.at("node"), "second");
  const TracedRun run = must(must(Trace::open(dump_->summary().traces.at(0))).run(0));
  EXPECT_EQ(error_of(run.outcome), "it broke");
  EXPECT_TRUE(same_bits(run.inputs.at(0).tensor, floats({1}, {3})));
}

}  // namespace
}  // namespace cuelight::test
