#include <gmock/gmock.h>

#include <cstring>

#include "cuelight/runtime/plan/header.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/support/file.h"
#include "runtime/schedules.h"
#include "support/scratch_folder.h"

namespace cuelight::test {
namespace {

using testing::HasSubstr;

class PlanFile : public testing::Test {
 protected:
  static Plan diamond() {
    GraphBuilder builder;
    const ValueId weight = builder.constant(random_floats({64}, 1));
    const ValueId x = builder.node("Add", {builder.input("x", {64}), weight});
    const ValueId top = builder.node("Sin", {x}, {}, "top");
    const ValueId left = builder.node("LeakyRelu", {top}, {{"alpha", 0.25F}}, "left");
    Plan plan = builder.plan({builder.node("Add", {left, builder.node("Neg", {top}, {}, "right")})});
    plan.schedules.push_back(store(must(schedule_of(plan))));
    return plan;
  }

  std::string bytes_of(const Plan& plan) const {
    must(write_plan(folder_ / "written", plan));
    return folder_.read("written");
  }

  Result<Plan> read(const std::string& bytes) {
    return read_plan({must(read_file(folder_.write(std::to_string(++files_), bytes)))});
  }

  std::string error_with(const std::function<void(Placement&)>& damage) {
    Plan plan = diamond();
    damage(plan.schedules[0].placement);
    return error_of(schedule_of(must(read(bytes_of(plan)))));
  }

  ScratchFolder folder_;
  int files_ = 0;
};

TEST_F(PlanFile, ReadsBackWhatWasWritten) {
  const std::string bytes = bytes_of(diamond());
  const Plan plan = must(read(bytes));
  EXPECT_EQ(plan.graph->nodes[NodeId{2}].attributes.real("alpha", 0), 0.25F);
  EXPECT_TRUE(same_bits(plan.graph->values.front().constant.value(), random_floats({64}, 1)));
  EXPECT_EQ(bytes_of(plan), bytes);
}

TEST_F(PlanFile, RefusesAnInputWithNoTypeThatASkeletonMayHave) {
  Plan plan = diamond();
  Graph graph = *plan.graph;
  graph.inputs[0].port = {"x"};
  plan.graph = std::make_shared<Graph>(graph);
  EXPECT_THAT(error_of(read(bytes_of(plan))), HasSubstr("input 'x': it has no element type"));
  EXPECT_EQ(bytes_of(must(read_skeleton(must(encode_skeleton(plan))))), bytes_of(plan));
}

TEST_F(PlanFile, ASkeletonListsEachWeightOnceAndTakesThemBackAsBytes) {
  GraphBuilder builder;
  const Tensor weight = random_floats({4}, 1);
  const ValueId ones = builder.node("ConstantOfShape", {builder.input("shape", {1}, DType::kInt64)},
                                    {{"value", floats({1}, {1})}});
  const Plan plan = builder.plan(
      {builder.node("Sum", {ones, builder.constant(weight), builder.constant(weight.reshaped({4, 1}))})});
  PlanSkeleton skeleton = must(encode_skeleton(plan));
  ASSERT_EQ(skeleton.weights.size(), 2);
  EXPECT_EQ(skeleton.weights[0].data(), weight.data());
  for (Tensor& each : skeleton.weights)
    each = must(Tensor::copy_of({DType::kUint8, {std::ssize(each.bytes())}}, each.bytes()));
  const Plan arrived = must(read_skeleton(skeleton));
  skeleton = {};
  EXPECT_EQ(bytes_of(arrived), bytes_of(plan));
}

TEST_F(PlanFile, RefusesADamagedSkeleton) {
  const PlanSkeleton good = must(encode_skeleton(diamond()));
  const auto error = [](const PlanSkeleton& skeleton) { return error_of(read_skeleton(skeleton)); };
  const Tensor longer = random_floats({65}, 1);
  EXPECT_THAT(error({good.message, {}}), HasSubstr("it names weight 0, and has 0"));
  EXPECT_THAT(error({good.message, {longer}}), HasSubstr("weight 0 has 260 bytes, but is float32[64]"));
  EXPECT_THAT(error({good.message, {Tensor({DType::kUint8, {256}}, longer.data() + 1)}}),
              HasSubstr("weight 0 is misaligned"));
  for (int64_t size = 1; size < good.message.size(); size += 13) {
    EXPECT_THAT(error({Tensor({DType::kUint8, {size}}, good.message.data()), good.weights}),
                HasSubstr("the plan is corrupt"));
  }
}

TEST_F(PlanFile, KeepsItsSchedulingOptions) {
  Plan plan = diamond();
  plan.options.schedule = {
      3, false, {{"s", "top|left"}}, {{"s", ScheduleOptions::StrictCheck::Action::kBypass}}, {{"right", 1}}};
  EXPECT_EQ(must(read(bytes_of(plan))).options.schedule, plan.options.schedule);
}

TEST_F(PlanFile, UsesItsScheduleOnlyForAsManyCores) {
  Plan plan = diamond();
  const uint64_t tight = plan.schedules[0].placement.arena_bytes;
  plan.schedules[0].placement.arena_bytes += 4096;
  plan = must(read(bytes_of(plan)));
  EXPECT_EQ(must(schedule_of(plan, 2)).placement.arena_bytes, tight + 4096);
  EXPECT_EQ(must(schedule_of(plan, 3)).placement.arena_bytes, tight);
}

TEST_F(PlanFile, RefusesEveryCutAndEveryChangedByte) {
  const std::string bytes = bytes_of(diamond());
  for (size_t at = 1; at < bytes.size(); at += at < sizeof(PlanHeader) ? 1 : 13) {
    EXPECT_THAT(error_of(read(bytes.substr(0, at))), HasSubstr("truncated")) << at;
    std::string changed = bytes;
    changed[at] ^= 0x10;
    EXPECT_THAT(error_of(read(changed)), testing::ContainsRegex("checksum|truncated|newer format")) << at;
  }
  EXPECT_THAT(error_of(read(bytes + "x")), HasSubstr("corrupt"));
}

TEST_F(PlanFile, NamesANewerVersion) {
  std::string bytes = bytes_of(diamond());
  bytes[offsetof(PlanHeader, version)] = 9;
  EXPECT_THAT(error_of(read(bytes)), HasSubstr("newer format version 9"));
}

TEST_F(PlanFile, ChecksTheMessageAlsoWhenTheChecksumIsRight) {
  const std::string bytes = bytes_of(diamond());
  PlanHeader header;
  std::memcpy(&header, bytes.data(), sizeof header);
  size_t refused = 0;
  for (size_t at = 0; at < header.message_bytes; at += 4) {
    std::string changed = bytes;
    changed[sizeof header + at] ^= 0x44;
    const auto rest = std::as_bytes(std::span(changed)).subspan(sizeof header);
    header.checksum = header.checksum_with({&rest, 1});
    std::memcpy(changed.data(), &header, sizeof header);
    const Result<Plan> plan = read(changed);
    refused += !plan || (fixed_feeds(*plan->graph, find_shape_inputs(*plan->graph)) && !schedule_of(*plan));
  }
  // The rest changed a name, a number or padding, and made another valid plan.
  EXPECT_GT(refused, header.message_bytes / 4 / 3);
}

TEST_F(PlanFile, RefusesAnUnsafeSchedule) {
  EXPECT_EQ(error_with([](Placement&) {}), "(no error)");
  EXPECT_THAT(error_with([](Placement& p) { std::ranges::fill(p.offsets, 0); }), HasSubstr("can overwrite"));
  EXPECT_THAT(error_with([](Placement& p) { p.arena_bytes -= 64; }), HasSubstr("outside the arena"));
  EXPECT_THAT(error_with([](Placement& p) { std::ranges::fill(p.offsets, 4); }), HasSubstr("misaligned"));
  EXPECT_THAT(error_with([](Placement& p) { p.offsets.pop_back(); }), HasSubstr("wrong number"));
  EXPECT_THAT(error_with([](Placement& p) { p.tasks.front().cores = 3; }), HasSubstr("3 of 2 cores"));
  EXPECT_THAT(error_with([](Placement& p) { p.tasks.pop_back(); }), HasSubstr("wrong number"));
  EXPECT_THAT(error_with([](Placement& p) { p.tasks.back().launch = LaunchId{9}; }),
              HasSubstr("does not exist"));
  EXPECT_THAT(error_with([](Placement& p) { p.tasks.back().stream = StreamId{1}; }),
              HasSubstr("does not exist"));
  EXPECT_THAT(error_with([](Placement& p) { p.tasks.front().waits = {StepId{1}}; }),
              HasSubstr("not before it"));
  EXPECT_THAT(error_with([](Placement& p) { p.origins.add({}); }), HasSubstr("is empty"));
  EXPECT_THAT(error_with([](Placement& p) { p.tasks[StepId{1}].launch = p.origins.add({}); }),
              HasSubstr("stands between"));
  EXPECT_THAT(error_with([](Placement& p) { p.origins.front().cut = Cut::kObstacle; }), HasSubstr("reason"));
}

}  // namespace
}  // namespace cuelight::test
