#include <gmock/gmock.h>

#include <set>

#include "cuelight/runtime/compiler/parts/extract.h"
#include "cuelight/runtime/compiler/parts/node_groups.h"
#include "cuelight/runtime/compiler/prepare/simplify.h"
#include "support/fusable_graph.h"
#include "support/run_parts.h"

namespace cuelight::test {
namespace {

class Parts : public testing::Test {
 protected:
  Plan fusable_plan(unsigned seed) const {
    Plan plan = FusableGraph::make(seed, 8);
    Graph graph = *plan.graph;
    must(simplify(graph, device_->target().evaluate));
    plan.graph = std::make_shared<Graph>(std::move(graph));
    plan.options.fuse = seed % 10 != 9;
    return plan;
  }

  static Feeds feeds_with(int64_t batch, bool overrides_gain) {
    return {random_floats({batch, 8, 6, 8}, 1), random_floats({6, 6}, 2),
            overrides_gain ? std::optional(random_floats({8}, 3)) : std::nullopt};
  }

  static Grouping groups_of(const Plan& plan) {
    return find_atomic_groups(*plan.graph, plan.options, must(resolve_options(*plan.graph, {})));
  }

  std::unique_ptr<Device> device_ = must(open_device("cpu", 1));
};

TEST_F(Parts, NoFusedStepSpansTwoNodeGroups) {
  std::set<std::string> fused;
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Plan plan = fusable_plan(seed);
    const Grouping groups = groups_of(plan);
    const Signature signature =
        must(signature_of(feeds_with(1 + seed % 2, seed % 3 == 0), std::vector<bool>(3)));
    const Program program = must(make_program(plan, signature, device_->target()));
    for (const StepId id : program.steps.ids()) {
      const Step& step = program.steps[id];
      if (step.nodes.size() > 1) fused.emplace(program.kernel_name(id));
      for (const NodeId node : step.nodes) {
        ASSERT_EQ(groups.group_of[node], groups.group_of[step.main])
            << "seed " << seed << ": " << describe(plan.graph->nodes[node]) << " in " << program.describe(id);
      }
    }
  }
  EXPECT_THAT(fused, testing::ElementsAre("Conv", "MatMul", "fused.Activation", "fused.Attention",
                                          "fused.ChannelAffine", "fused.LayerNorm"));
}

TEST_F(Parts, GiveTheBitsOfTheWholeAtEveryShape) {
  size_t most_parts = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    const Plan plan = fusable_plan(seed);
    const std::vector<Partition> cuts = {
        must(partition(plan, std::vector<Host>(2 + seed % 5), device_->target())),
        extract_parts(plan, groups_of(plan))};
    most_parts = std::max(most_parts, cuts[1].parts.size());
    for (const int64_t batch : {0, 1, 3}) {
      const std::vector<Carried> inputs = carried_inputs(*plan.graph, feeds_with(batch, batch == seed % 4));
      const std::vector<Carried> whole = run_plan(*device_, plan, inputs);
      for (const Partition& cut : cuts) {
        ASSERT_TRUE(same_carried_bits(run_parts(*device_, cut, inputs), whole))
            << "seed " << seed << ", batch " << batch << ", " << cut.parts.size() << " parts";
      }
    }
  }
  EXPECT_GT(most_parts, 30);
}

TEST_F(Parts, KeepATensorThatOnlyALaterPartHasToReadAgain) {
  for (const std::string op : {"Slice", "Neg"}) {
    GraphBuilder builder;
    const ValueId conv = builder.node(
        "Conv", {builder.input("x", {1, 8, 6, 8}), builder.constant(random_floats({8, 8, 1, 1}, 1))});
    const ValueId scaled = builder.node("Mul", {conv, builder.constant(random_floats({8, 1, 1}, 2))});
    const ValueId zero = builder.constant(int64s({1}, {0}));
    const ValueId other = op == "Slice" ? builder.node(op, {conv, zero, zero})
                                        : builder.node("Shape", {builder.node(op, {conv})});
    const Plan plan = builder.plan({scaled, other});
    const std::vector<Carried> inputs = {{random_floats({1, 8, 6, 8}, 3)}};
    EXPECT_TRUE(same_carried_bits(run_parts(*device_, extract_parts(plan, groups_of(plan)), inputs),
                                  run_plan(*device_, plan, inputs)))
        << op;
  }
}

TEST_F(Parts, PassOnOutputsThatNoNodeMakes) {
  for (const int nodes : {0, 3}) {
    GraphBuilder builder;
    const Tensor x = floats({2}, {1, 2}), weight = floats({1}, {3}), standard = floats({1}, {4});
    const ValueId input = builder.input("x", {2});
    builder.input("unused", {2});
    const ValueId optional = builder.input_with_default("optional", standard);
    ValueId last = input;
    for (int node = 0; node < nodes; ++node) last = builder.node("Abs", {last});
    const Plan plan = builder.plan({last, builder.constant(weight), input, optional, last});
    const Partition cut = must(partition(plan, std::vector<Host>(3), device_->target()));
    EXPECT_EQ(cut.parts.size(), std::max(nodes, 1));
    EXPECT_TRUE(
        same_carried_bits(run_parts(*device_, cut, {{x}, {x}, {}}), {{x}, {weight}, {x}, {standard}, {x}}));
  }
}

}  // namespace
}  // namespace cuelight::test
