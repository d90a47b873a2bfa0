#include "cuelight/runtime/compiler/parts/partition.h"

#include <gmock/gmock.h>

#include "cuelight/runtime/compiler/parts/extract.h"
#include "cuelight/runtime/compiler/parts/range_costs.h"
#include "runtime/schedules.h"
#include "support/random_graph.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

constexpr size_t kMebibyte = size_t{1} << 20;

// Zeros, whose pages take no memory. Each has an address of its own, as weights that share one count once.
ValueId zero_weight(GraphBuilder& builder, Shape shape) {
  const std::shared_ptr<void> zeros(std::calloc(element_count(shape) + 1, sizeof(float)), std::free);
  return builder.constant(Tensor({DType::kFloat32, std::move(shape)}, zeros.get(), zeros));
}

// A product and a Relu from each width to the next.
Plan perceptron(const Shape& widths, int64_t rows = 1) {
  GraphBuilder builder;
  ValueId x = builder.input("x", {rows, widths[0]});
  for (size_t layer = 1; layer < widths.size(); ++layer)
    x = builder.node("Relu",
                     {builder.node("MatMul", {x, zero_weight(builder, {widths[layer - 1], widths[layer]})})});
  return builder.plan({x});
}

Result<Partition> cut_for(const Plan& plan, const std::vector<Host>& hosts) {
  return partition(plan, hosts, target_with(1));
}

Partition cut_into(const Plan& plan, size_t parts) { return must(cut_for(plan, std::vector<Host>(parts))); }

// "HOST:NODES" for each part.
std::string shape_of_cut(const Result<Partition>& cut) {
  if (!cut) return cut.error().message;
  std::string text;
  for (const Part& part : cut->parts)
    text += fmt::format("{}{}:{}", text.empty() ? "" : " ", part.host, part.info.nodes);
  return text;
}

std::vector<std::string> crossings_of(const Plan& plan, const Partition& cut) {
  std::vector<std::string> texts;
  const auto name = [&](Terminal end, bool is_source) {
    if (end.part == Terminal::kCaller)
      return (is_source ? plan.graph->inputs : plan.graph->outputs)[end.port].port.name;
    const Graph& graph = *cut.parts[end.part].plan.graph;
    return fmt::format("{}.{}", end.part, (is_source ? graph.outputs : graph.inputs)[end.port].port.name);
  };
  texts.reserve(cut.crossings.size());
  for (const auto& [from, to] : cut.crossings) texts.push_back(name(from, true) + " " + name(to, false));
  return texts;
}

TEST(Partition, SendsEachTensorStraightToEveryPartThatReadsIt) {
  GraphBuilder builder;
  builder.input("unused", {4});
  const ValueId x = builder.input("x", {-1, 4});
  const ValueId gain = builder.input_with_default("gain", floats({1}, {2}));
  const ValueId weight = zero_weight(builder, {4});
  const ValueId a = builder.node("Sum", {x, gain, weight}, {}, "a");
  const ValueId b = builder.node("Sub", {a, weight}, {}, "b");
  const ValueId c = builder.node("Sum", {a, b, gain}, {}, "c");
  const ValueId size = builder.node("Size", {b}, {}, "size");
  const Plan plan = builder.plan({c, a, c, size});
  const Signature three_rows = {Fact{{DType::kFloat32, {4}}}, Fact{{DType::kFloat32, {3, 4}}}, std::nullopt};
  const Partition cut =
      must(partition(plan, std::vector<Host>(3, {"here", 1, 4096}), target_with(1), &three_rows));

  ASSERT_EQ(shape_of_cut(cut), "0:1 1:2 2:1");
  EXPECT_THAT(crossings_of(plan, cut),
              UnorderedElementsAre("x 0.x", "gain 0.gain", "gain 2.gain", "0.a 1.a", "0.a 2.a", "1.b 2.b",
                                   "2.c c", "2.c c", "0.a a", "1.size size"));
  for (const Part& part : cut.parts) {
    const Graph& graph = *part.plan.graph;
    must(check_graph(graph, InputTypes::kMayBeOpen));
    for (const NodeId id : graph.nodes.ids())
      EXPECT_EQ(graph.nodes[id].name, plan.graph->nodes[part.whole_nodes[id]].name);
    for (const ValueId id : graph.values.ids())
      EXPECT_EQ(graph.values[id].name, plan.graph->values[part.whole_values[id]].name);
  }
  EXPECT_EQ(type_text(cut.parts[0].plan.graph->inputs[0].port), "float32[n,4]");
  EXPECT_EQ(type_text(cut.parts[1].plan.graph->inputs[0].port), "?[...]");
  EXPECT_THAT(cut.parts[1].info, testing::FieldsAre("here", 2, "b", "size", 16, 72, 4096, testing::Gt(0.2),
                                                    ElementsAre(testing::FieldsAre("a", 0, 48)), "cpu",
                                                    testing::Eq(std::nullopt)));
  EXPECT_EQ(cut.parts[0].info.weight_bytes, 20);
  EXPECT_EQ(cut.parts[2].info.weight_bytes, 4);
}

TEST(Partition, BalancesTheComputingByCores) {
  const Plan plan = perceptron(Shape(13, 1024));
  EXPECT_EQ(shape_of_cut(cut_into(plan, 1)), "0:24");
  EXPECT_EQ(shape_of_cut(cut_into(plan, 3)), "0:8 1:8 2:8");
  EXPECT_EQ(shape_of_cut(cut_for(plan, {{.cores = 1}, {.cores = 3}})), "0:6 1:18");
  EXPECT_NEAR(cut_into(plan, 3).parts[1].info.share, 1.0 / 3, 1e-6);
}

TEST(Partition, MovesACutToWhereFewBytesCross) {
  EXPECT_EQ(shape_of_cut(cut_into(perceptron({8, 256, 256, 256, 256, 8, 256, 256, 8}, 4096), 2)), "0:10 1:6");
}

TEST(Partition, UsesEveryHostThatItHasAGroupFor) {
  EXPECT_EQ(cut_into(perceptron({4, 4, 4, 4}, 4096), 3).parts.size(), 3);
  EXPECT_EQ(shape_of_cut(cut_for(perceptron({1024, 1024}), {{.cores = 1}, {.cores = 4}, {.cores = 2}})),
            "1:2");
  Plan unfused = perceptron({4, 4});
  unfused.options.fuse = false;
  EXPECT_EQ(shape_of_cut(cut_into(unfused, 2)), "0:1 1:1");
}

TEST(Partition, KeepsWithinEachHostsMemory) {
  const auto with_memory = [](const Plan& plan, const std::vector<size_t>& mebibytes) {
    std::vector<Host> hosts;
    hosts.reserve(mebibytes.size());
    for (const size_t size : mebibytes)
      hosts.push_back({fmt::format("w{}", hosts.size()), 1, size * kMebibyte});
    return shape_of_cut(cut_for(plan, hosts));
  };
  const Plan even = perceptron(Shape(7, 1024));  // Six weights of 4 MiB.
  EXPECT_EQ(with_memory(even, {5, 21}), "0:2 1:10");
  EXPECT_EQ(with_memory(even, {13, 1, 13}), "0:6 2:6");
  EXPECT_EQ(with_memory(perceptron({256, 1024, 4096, 16}), {17, 2, 1}), "1:2 0:2 2:2");
  EXPECT_EQ(
      with_memory(even, {12, 11}),
      "the model does not fit: it needs 24.02 MiB in one piece, or 12.02 MiB for the largest of 2 parts, and "
      "worker w1 has room for 11.00 MiB; raise the memory caps, or split it over more workers");
  EXPECT_THAT(with_memory(even, {24}), HasSubstr("it needs 24.02 MiB, and worker w0 has room for 24.00 MiB"));
  EXPECT_THAT(with_memory(even, std::vector<size_t>(7, 4)), HasSubstr("it cannot be cut finer"));
  EXPECT_THAT(with_memory(even, {}), HasSubstr("there is no worker"));
}

TEST(Partition, GoesByWeightsWhereNoSizesCanBeAssumed) {
  GraphBuilder builder;
  ValueId x = builder.node("ConstantOfShape", {builder.input("shape", {2}, DType::kInt64)});
  for (const int64_t columns : {3072, 1024, 1024, 1024})
    x = builder.node("MatMul", {x, zero_weight(builder, {1024, columns})});
  const Partition cut = cut_into(builder.plan({x}), 2);
  EXPECT_EQ(shape_of_cut(cut), "0:2 1:3");
  EXPECT_THAT(cut.parts[1].info.arrivals, ElementsAre(testing::FieldsAre("MatMul1", 0, 0)));
}

TEST(Partition, PreparesAWeightInThePartThatUsesIt) {
  GraphBuilder builder;
  std::vector<ValueId> weights;
  for (const std::string name : {"first", "second"})
    weights.push_back(builder.node("Neg", {builder.input_with_default(name, random_floats({256, 256}, 1))}));
  ValueId x = builder.input("x", {1, 256});
  for (const ValueId weight : weights) x = builder.node("MatMul", {x, weight});
  EXPECT_THAT(cut_into(builder.plan({x}), 2).parts[1].whole_nodes, ElementsAre(NodeId{1}, NodeId{3}));
}

TEST(Partition, CutsAScopeOnlyIfItHasNoStrictCheck) {
  Plan plan = perceptron(Shape(5, 1024));
  plan.options.schedule = {.scopes = {{"middle", "Relu[35]"}}, .core_limits = {{"Relu7", 1}}};
  EXPECT_EQ(shape_of_cut(cut_into(plan, 4)), "0:2 1:2 2:2 3:2");
  plan.options.schedule.strict_checks = {{"middle"}};
  const Partition cut = cut_into(plan, 3);
  ASSERT_EQ(shape_of_cut(cut), "0:2 1:4 2:2");
  EXPECT_EQ(cut.parts[0].plan.options.schedule, ScheduleOptions{});
  EXPECT_EQ(cut.parts[1].plan.options.schedule,
            (ScheduleOptions{.scopes = {{"middle", "Relu[35]"}}, .strict_checks = {{"middle"}}}));
  EXPECT_EQ(cut.parts[2].plan.options.schedule, (ScheduleOptions{.core_limits = {{"Relu7", 1}}}));
}

TEST(Partition, CutsTransformerLayersThatShareAMaskAndAResidualStream) {
  GraphBuilder builder;
  ValueId x = builder.input("x", {64, 512});
  const ValueId mask = builder.node("Mul", {builder.input("mask", {64}), zero_weight(builder, {64})});
  const ValueId two = builder.constant(floats({}, {2}));
  for (int layer = 0; layer < 4; ++layer) {
    const ValueId root = builder.node("Sqrt", {builder.node("ReduceMean", {builder.node("Pow", {x, two})})});
    const ValueId heads =
        builder.node("MatMul", {builder.node("Div", {x, root}), zero_weight(builder, {512, 4096})});
    const ValueId scores = builder.node("MatMul", {heads, builder.node("Transpose", {heads})});
    const ValueId mixed =
        builder.node("MatMul", {builder.node("Softmax", {builder.node("Add", {scores, mask})}), heads});
    x = builder.node("Add", {x, builder.node("MatMul", {mixed, zero_weight(builder, {4096, 512})})});
  }
  const Partition cut = cut_into(builder.plan({x}), 4);
  ASSERT_EQ(cut.parts.size(), 4);
  for (const Part& part : cut.parts) EXPECT_NEAR(part.info.share, 0.25, 0.01);
}

TEST(Partition, KnowsWhatEachRangeWouldHoldAndCarry) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const Plan plan = random_graph(seed, 16, 2, 4).plan;
    const Costs costs = assumed_costs(plan, target_with(1));
    const Grouping groups = find_atomic_groups(*plan.graph, {}, must(resolve_options(*plan.graph, {})));
    ASSERT_GT(groups.count, 2) << seed;
    const RangeCosts ranges(*plan.graph, costs, groups);
    for (uint32_t begin = 0; begin < groups.count; ++begin) {
      for (uint32_t end = begin + 1; end <= groups.count; ++end) {
        Grouping thirds{groups.group_of, 3};
        for (uint32_t& group : thirds.group_of) group = (group >= begin) + (group >= end);
        const Part part = extract_parts(plan, thirds).parts[1];
        const Graph& graph = *part.plan.graph;
        const size_t carried = (graph.inputs.size() + graph.outputs.size()) * 2 * 4 * sizeof(float);
        size_t arena = 0;
        for (const NodeId node : part.whole_nodes) arena = std::max(arena, costs.arena_bytes[node]);
        ASSERT_EQ(ranges.at(begin, end).link_bytes, carried);
        ASSERT_EQ(ranges.at(begin, end).memory_bytes, carried + weight_bytes(graph) + arena);
      }
    }
  }
}

TEST(Partition, TakesGraphsOfAHundredThousandNodes) {
  constexpr int kNodes = 100'000;
  const Partition cut = cut_into(perceptron(Shape(kNodes / 2 + 1, 16)), 8);
  ASSERT_EQ(cut.parts.size(), 8);
  for (const Part& part : cut.parts) EXPECT_NEAR(part.info.share, 0.125, 0.005);

  // Any of these sums may be fused into the product before it, so they are one group.
  GraphBuilder builder;
  const ValueId x = builder.input("x", {1, 16});
  const ValueId weight = zero_weight(builder, {16, 16});
  ValueId sum = x;
  for (int term = 0; term < kNodes / 2; ++term)
    sum = builder.node("Add", {sum, builder.node("MatMul", {x, weight})});
  EXPECT_EQ(cut_into(builder.plan({sum}), 8).parts.size(), 1);
}

}  // namespace
}  // namespace cuelight::test
