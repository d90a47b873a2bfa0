#include "cuelight/runtime/ops/check.h"

#include <gmock/gmock.h>

#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/printable.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

using testing::HasSubstr;

constexpr ValueId kX{0};
constexpr ValueId kLow{1};
constexpr ValueId kHidden{2};
constexpr ValueId kY{3};
constexpr NodeId kClip{0};
constexpr NodeId kJoin{1};

Graph sound_graph() {
  Graph graph;
  graph.values = {{"x"}, {"low", floats({}, {0})}, {"hidden"}, {"y"}};
  graph.nodes = {{"clip", "Clip", 13, {kX, kNoValue, kLow}, {kHidden}},
                 {"join", "Concat", 13, {kHidden, kX}, {kY}, {{{"axis", int64_t{0}}}}}};
  graph.inputs = {{kX, {"x", DType::kFloat32, std::vector<Dim>{{1, 2}}}}};
  graph.outputs = {{kY, {"y"}}};
  return graph;
}

void set_default(Graph& graph, Tensor tensor) {
  graph.inputs[0].port.has_default = true;
  graph.values[kX].constant = std::move(tensor);
}

TEST(CheckGraph, PassesASoundGraph) {
  Graph graph = sound_graph();
  EXPECT_EQ(error_of(check_graph(graph)), "(no error)");
  set_default(graph, floats({2}, {1, 2}));
  EXPECT_EQ(error_of(check_graph(graph)), "(no error)");
}

TEST(CheckGraph, NamesEachFault) {
  const struct {
    void (*spoil)(Graph&);
    const char* message;
  } cases[] = {
      {[](Graph& g) { g.inputs[0].value = kNoValue; }, "input 'x': there is no tensor number"},
      {[](Graph& g) { g.outputs[0].value = ValueId{4}; }, "output 'y': there is no tensor number 4"},
      {[](Graph& g) { g.nodes[kClip].inputs[0] = ValueId{4}; }, "(Clip): there is no tensor number 4"},
      {[](Graph& g) { g.nodes[kClip].outputs[0] = ValueId{4}; }, "(Clip): there is no tensor number 4"},
      {[](Graph& g) { g.nodes[kClip].outputs[0] = kLow; }, "'low' is defined twice"},
      {[](Graph& g) { g.inputs.push_back(g.inputs[0]); }, "'x' is defined twice"},
      {[](Graph& g) {
         g.inputs.push_back({kLow, g.inputs[0].port});
       },
       "two inputs are named 'x'"},
      {[](Graph& g) { std::swap(g.nodes[kClip], g.nodes[kJoin]); }, "'hidden' is used before"},
      {[](Graph& g) { g.nodes.pop_back(); }, "'y' is used before"},
      {[](Graph& g) { g.nodes[kClip].name.clear(); }, "a Clip node has no name"},
      {[](Graph& g) { g.inputs[0].port.dtype.reset(); }, "input 'x': it has no element type"},
      {[](Graph& g) { g.outputs[0].port.dtype = DType{200}; }, "no element type number 200"},
      {[](Graph& g) {
         g.inputs[0].port.dims = std::vector<Dim>{{3, 2}};
       },
       "empty range"},
      {[](Graph& g) { g.inputs[0].port.dims = std::vector<Dim>(33); }, "33 axes"},
      {[](Graph& g) {
         g.values[kLow].constant = Tensor({DType::kInt8, {-1}}, nullptr);
       },
       "negative size"},
      {[](Graph& g) { g.inputs[0].port.has_default = true; }, "lacks the default"},
      {[](Graph& g) { g.values[kX].constant = floats({1}, {1}); }, "is also a constant"},
      {[](Graph& g) {
         set_default(g, floats({3}, {1, 2, 3}));
       },
       "float32[1~2], but its default is float32[3]"},
      {[](Graph& g) {
         set_default(g, floats({1, 1}, {1}));
       },
       "its default is float32[1,1]"},
      {[](Graph& g) { set_default(g, int64s({1}, {1})); }, "its default is int64[1]"},
      {[](Graph& g) { g.nodes[kClip].opset = 28; }, "opset 28"},
      {[](Graph& g) { g.nodes[kClip].opset = 1; },
       "Clip at opset 1, which needs opset 6 or later (node 'clip')"},
      {[](Graph& g) { g.nodes[kClip].inputs.push_back(kX); }, "it has 4 inputs, but must have 1 to 3"},
      {[](Graph& g) { g.nodes[kJoin].inputs.clear(); }, "it has 0 inputs, but must have at least 1"},
      {[](Graph& g) { g.nodes[kClip].outputs.push_back(kNoValue); }, "it has 2 outputs, but must have 1"},
      {[](Graph& g) { g.nodes[kClip].inputs[0] = kNoValue; }, "input 0 is omitted"},
      {[](Graph& g) { g.nodes[kJoin].inputs[1] = kNoValue; }, "input 1 is omitted"},
      {[](Graph& g) { g.nodes[kJoin].attributes.all[0].name = "axes"; },
       "node 'join' (Concat): unknown attribute 'axes'; did you mean 'axis'?"},
      {[](Graph& g) { g.nodes[kJoin].attributes.all[0].value = 0.0f; }, "is a float, but must be an integer"},
      {[](Graph& g) {
         g.nodes[kJoin].attributes.all.push_back({"axis", int64_t{1}});
       },
       "'axis' is set twice"},
      {[](Graph& g) { g.nodes[kJoin].attributes.all.clear(); }, "required attribute 'axis'"},
  };
  for (const auto& [spoil, message] : cases) {
    Graph graph = sound_graph();
    spoil(graph);
    EXPECT_THAT(error_of(check_graph(graph)), HasSubstr(message));
  }
}

TEST(CheckGraph, ListsAllUnsupportedOperatorsBeforeFaultsOfNodes) {
  Graph graph = sound_graph();
  graph.nodes[kClip].inputs.clear();
  graph.nodes.insert(graph.nodes.end(), {{"a", "Warp", 13}, {"b", "my.Fold", 99}, {"c", "Warp", 13}});
  const Status status = check_graph(graph);
  ASSERT_EQ(error_of(status),
            "unsupported operators: Warp (2 nodes, such as 'a'); my.Fold (node 'b')"
            ". A custom operator must be registered wherever the model is loaded, such as with --operators "
            "LIBRARY; see docs/custom-operators.md");
  EXPECT_EQ(status.error().kind, ErrorKind::kUnsupported);
}

TEST(Names, SuggestsOnlyWhatIsNear) {
  const std::vector<std::string_view> known = {"x", "mask", "input_id", "input_ids", "keepdims"};
  EXPECT_EQ(did_you_mean("inputs_ids", known), "; did you mean 'input_ids'?");
  EXPECT_EQ(did_you_mean("maks", known), "; did you mean 'mask'?");
  EXPECT_EQ(did_you_mean("Keep_Dims", known), "; did you mean 'keepdims'?");
  EXPECT_EQ(did_you_mean("X", known), "; did you mean 'x'?");
  for (const char* name : {"", "y", "pads", "pixel_values"}) EXPECT_EQ(did_you_mean(name, known), "") << name;
}

TEST(Names, ComparesHugeNamesQuickly) {
  const std::string huge(1'000'000, 'a');
  const std::vector<std::string_view> known = {huge};
  EXPECT_EQ(did_you_mean(std::string(huge.size(), 'b'), known), "");
  EXPECT_THAT(did_you_mean(huge + "b", known), HasSubstr("did you mean 'aaa"));
}

TEST(Names, ArePrintable) {
  EXPECT_EQ(printable("größe/層/🙂"), "größe/層/🙂");
  EXPECT_EQ(printable(std::string_view("a\n\0\x1b\x7f", 5)), R"(a\x0a\x00\x1b\x7f)");
  EXPECT_EQ(printable("\xff \xc2\x9b \xc0\x80 \xed\xa0\x80 \xe5\xb1"),
            R"(\xff \xc2\x9b \xc0\x80 \xed\xa0\x80 \xe5\xb1)");
  EXPECT_EQ(printable("層層層層層", 8), "層...層");
}

}  // namespace
}  // namespace cuelight::test
