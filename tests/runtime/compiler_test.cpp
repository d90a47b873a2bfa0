#include <gmock/gmock.h>

#include "cuelight/runtime/compiler/prepare/interface.h"
#include "cuelight/runtime/compiler/prepare/simplify.h"
#include "runtime/schedules.h"

namespace cuelight::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> kernels_of(const Schedule& schedule) {
  std::vector<std::string> names;
  for (const StepId step : schedule.program.steps.ids())
    names.emplace_back(schedule.program.kernel_name(step));
  return names;
}

Graph two_inputs() {
  GraphBuilder builder;
  const ValueId ids = builder.input("ids", {1, -1});
  const ValueId mask = builder.input("scope/mask:0", {1, -1});
  const ValueId gain = builder.input_with_default("gain", floats({}, {2}));
  return builder.graph({builder.node("Mul", {builder.node("Add", {ids, mask}, {}, "sum"), gain})});
}

TEST(MatchInputs, UnnamedInputsFillTheRequiredOnesThatAreLeft) {
  const Tensor a = floats({1, 1}, {1});
  const Tensor b = floats({1, 1}, {2});
  const Feeds feeds = must(match_inputs(two_inputs(), std::vector<NamedTensor>{{"", b}, {"ids", a}}));
  EXPECT_EQ(feeds[0]->data(), a.data());
  EXPECT_EQ(feeds[1]->data(), b.data());
  EXPECT_FALSE(feeds[2]);
}

TEST(MatchInputs, NamesWhatIsWrong) {
  const Tensor good = floats({1, 2}, {1, 2});
  const std::vector<std::pair<std::vector<NamedTensor>, std::string>> cases = {
      {{{"idz", good}}, "did you mean 'ids'"},
      {{{"ids", good}}, "input 'scope/mask:0' is missing"},
      {{{"ids", good}, {"ids", good}}, "given twice"},
      {{{"", good}, {"", good}, {"", good}}, "too many inputs"},
      {{{"", int64s({1, 2}, {1, 2})}, {"", good}}, "input 'ids' is int64, but the model takes float32[1,n]"},
      {{{"", floats({2}, {1, 2})}, {"", good}}, "input 'ids' has shape [2]"},
      {{{"", good}, {"", floats({2, 1}, {1, 2})}}, "has shape [2,1], but the model takes float32[1,n]"},
      {{{"", Tensor(good.type(), nullptr)}, {"", good}}, "is null"},
      {{{"", Tensor({DType::kFloat32, {1, -2}}, good.data())}, {"", good}}, "negative size"},
  };
  for (const auto& [given, message] : cases)
    EXPECT_THAT(error_of(match_inputs(two_inputs(), given)), HasSubstr(message));
}

TEST(InputShape, FixesAndBoundsSizes) {
  Graph graph = two_inputs();
  must(restrict_input_shapes(graph, " ids: -1, 8 ; scope/mask:0:1,1~16;"));
  EXPECT_EQ(type_text(graph.inputs[0].port), "float32[1,8]");
  EXPECT_EQ(type_text(graph.inputs[1].port), "float32[1,1~16]");
}

TEST(InputShape, RefusesWhatDoesNotFit) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"ids", "not of the form"},
      {"idz:1,2", "did you mean 'ids'"},
      {"ids:2,4", "does not fit"},
      {"ids:1", "does not fit"},
      {"ids:1,4x", "'4x' is not a size"},
      {"ids:1,9~3", "'9~3' is not a size"},
      {"ids:1,", "'' is not a size"},
      {"ids:1,-2", "'-2' is not a size"},
      {"ids:1,99999999999999999999", "is not a size"}};
  for (const auto& [text, message] : cases) {
    Graph graph = two_inputs();
    EXPECT_THAT(error_of(restrict_input_shapes(graph, text)), HasSubstr(message)) << text;
  }
}

TEST(Simplify, DropsWhatTheChosenOutputsDoNotNeed) {
  Graph graph = two_inputs();
  EXPECT_THAT(error_of(select_outputs(graph, std::vector<std::string>{"summ"})),
              HasSubstr("did you mean 'sum'"));
  must(select_outputs(graph, std::vector<std::string>{"sum"}));
  must(simplify(graph, {}));
  must(check_graph(graph));
  ASSERT_EQ(graph.nodes.size(), 1U);
  EXPECT_EQ(graph.nodes.front().name, "sum");
}

TEST(Simplify, FoldsWeightsButNotDefaults) {
  GraphBuilder builder;
  const ValueId weight = builder.node("Neg", {builder.constant(floats({2}, {1, 2}))});
  const ValueId overridable =
      builder.node("Neg", {builder.input_with_default("d", floats({2}, {3, 4}))}, {}, "kept");
  Graph graph = builder.graph({weight, overridable});
  must(simplify(graph, [](const NodeFacts&, const Types&) { return std::vector{floats({2}, {-1, -2})}; }));
  must(check_graph(graph));
  ASSERT_EQ(graph.nodes.size(), 1U);
  EXPECT_EQ(graph.nodes.front().name, "kept");
  EXPECT_THAT(values_of<float>(graph.values[graph.outputs[0].value].constant.value()), ElementsAre(-1, -2));
  EXPECT_EQ(weight_bytes(graph), 16U);  // The result and the default; the old weight is gone.
}

TEST(Signature, HoldsTheDataOfOnlyThoseInputsThatDecideAShape) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {6});
  const ValueId like = builder.input("like", {2, 3});
  const ValueId sizes = builder.input("sizes", {2}, DType::kInt64);
  const Graph graph = builder.graph({builder.node("Reshape", {x, builder.node("Shape", {like})}),
                                     builder.node("Reshape", {x, builder.node("Abs", {sizes})})});
  EXPECT_THAT(find_shape_inputs(graph), ElementsAre(false, false, true));
}

TEST(Lowering, KeepsFeatureMapsChannelsLastBetweenLayers) {
  GraphBuilder builder;
  const auto convolve = [&](ValueId x) {
    return builder.node("Conv", {x, builder.constant(random_floats({4, 4, 1, 1}, 1))});
  };
  const ValueId first = builder.node("Sin", {convolve(builder.input("x", {1, 4, 5, 5}))});
  const ValueId second = builder.node("Relu", {builder.node("Add", {convolve(first), first})});
  EXPECT_THAT(kernels_of(must(schedule_of(builder.plan({second})))),
              ElementsAre("Relayout", "Conv", "Sin", "Conv", "Relayout"));
}

TEST(Lowering, CopiesOnlyTheOutputsThatNoStepOfTheirOwnWrites) {
  GraphBuilder builder;
  const ValueId x = builder.input("x", {2, 3});
  const ValueId flat = builder.node("Flatten", {builder.node("Sin", {x})});
  EXPECT_THAT(kernels_of(must(schedule_of(builder.plan({flat})))), ElementsAre("Sin"));
  EXPECT_THAT(kernels_of(must(schedule_of(builder.plan({flat, flat, x})))),
              ElementsAre("Sin", "Copy", "Copy"));
}

TEST(Memory, AChainTakesTwoTensorsWhateverItsLength) {
  GraphBuilder builder;
  ValueId x = builder.input("x", {1024});
  for (int step = 0; step < 100; ++step) x = builder.node("Sin", {x});
  EXPECT_EQ(must(schedule_of(builder.plan({x}))).placement.arena_bytes, 2 * 4096U);
}

TEST(Inference, NamesTheNodeWhoseShapesDoNotFit) {
  GraphBuilder builder;
  const ValueId sum = builder.node("Add", {builder.input("a", {2}), builder.input("b", {3})}, {}, "sum");
  EXPECT_EQ(error_of(schedule_of(builder.plan({sum}))),
            "node 'sum' (Add): shapes [2] and [3] do not broadcast");
}

}  // namespace
}  // namespace cuelight::test
