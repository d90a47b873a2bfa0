#include <gmock/gmock.h>

#include "actors/support/small_cluster.h"
#include "cuelight/runtime/support/file.h"

namespace cuelight::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

// Protobuf's fields, for tags under 16 and numbers under 128.
std::string proto_number(int tag, int number) {
  return {static_cast<char>(tag << 3), static_cast<char>(number)};
}
std::string proto_text(int tag, const std::string& text) {
  std::string field(1, static_cast<char>(tag << 3 | 2));
  size_t size = text.size();
  for (; size >= 128; size >>= 7) field += static_cast<char>(size | 128);
  return field + static_cast<char>(size) + text;
}

// y = x + w, of two floats, where w is in "w.bin".
std::string onnx_with_external_weight() {
  const auto entry = [](const std::string& key, const std::string& value) {
    return proto_text(1, key) + proto_text(2, value);
  };
  const auto port = [](const std::string& name) {
    return proto_text(1, name) +
           proto_text(2,
                      proto_text(1, proto_number(1, 1) + proto_text(2, proto_text(1, proto_number(1, 2)))));
  };
  const std::string weight = proto_number(1, 2) + proto_number(2, 1) + proto_text(8, "w") +
                             proto_text(13, entry("location", "w.bin")) + proto_number(14, 1);
  const std::string add =
      proto_text(1, "x") + entry("w", "y") + proto_text(3, "adder") + proto_text(4, "Add");
  const std::string graph =
      proto_text(1, add) + proto_text(5, weight) + proto_text(11, port("x")) + proto_text(12, port("y"));
  return proto_number(1, 8) + proto_text(2, "by hand") + proto_text(6, "Adds.") + proto_text(7, graph) +
         proto_text(8, proto_number(2, 17)) + proto_text(14, entry("licence", "MIT"));
}

std::span<const std::byte> as_source(std::string_view text) { return std::as_bytes(std::span(text)); }

std::vector<float> sum_with_ones(const Model& model) {
  return values_of<float>(must(run(model, floats({2}, {1, 1}))).at(0));
}

TEST(Sources, ExternalDataThatIsGivenGoesBeforeFilesAndBytesReadNoFile) {
  const ScratchFolder folder;
  const Runtime runtime = runtime_with(1);
  const std::string onnx = onnx_with_external_weight();
  const std::filesystem::path path = folder.write("model.onnx", onnx);
  must(write_file(folder / "w.bin", std::array{floats({2}, {10, 20}).bytes()}));
  EXPECT_THAT(sum_with_ones(must(runtime.load(path))), ElementsAre(11, 21));
  EXPECT_THAT(error_of(runtime.load({as_source(onnx), path})), HasSubstr("given that as external data"));

  const Tensor weight = floats({2}, {3, 4});
  std::vector<std::byte> odd(9);
  std::ranges::copy(weight.bytes(), odd.begin() + 1);
  for (const std::span<const std::byte> data : {weight.bytes(), std::span<const std::byte>(odd).subspan(1)}) {
    const ModelOptions options{.external_data = {{"./w.bin", data}}};
    EXPECT_THAT(sum_with_ones(must(runtime.load(path, options))), ElementsAre(4, 5));
    EXPECT_THAT(sum_with_ones(must(runtime.load(as_source(onnx), options))), ElementsAre(4, 5));
    EXPECT_THAT(sum_with_ones(must(Runtime(SmallCluster(1).state).load(as_source(onnx), options))),
                ElementsAre(4, 5));
  }
  EXPECT_THAT(error_of(runtime.load(as_source(onnx), {.external_data = {{"w.bn", odd}}})),
              HasSubstr("did you mean 'w.bn'"));
  EXPECT_THAT(error_of(runtime.load(as_source(onnx), {.external_data = {{"w.bin", {}}}})),
              HasSubstr("truncated"));
  EXPECT_THAT(error_of(runtime.load({as_source(""), "nothing"})),
              AllOf(HasSubstr("nothing: "), HasSubstr("empty")));
}

TEST(Sources, APlanKeepsTheMetadataAndLoadsFromBytesAtAnyAlignment) {
  const ScratchFolder folder;
  const Runtime runtime = runtime_with(1);
  const Tensor weight = floats({2}, {3, 4});
  must(runtime.compile(as_source(onnx_with_external_weight()), folder / "plan",
                       {.external_data = {{"w.bin", weight.bytes()}}}));
  for (size_t offset = 0; offset < 9; ++offset) {
    std::string bytes = std::string(offset, ' ') + folder.read("plan");
    const ModelSource source(as_source(bytes).subspan(offset), "adds");
    EXPECT_EQ(must(runtime.measure(source)).info.name, "adds");
    EXPECT_THAT(error_of(runtime.load(source.bytes->first(100))), HasSubstr("truncated"));
    const Model model = must(runtime.load(source));
    std::ranges::fill(bytes, '\xff');
    EXPECT_THAT(sum_with_ones(model), ElementsAre(4, 5));
    EXPECT_EQ(model.info().device, "cpu");
    EXPECT_THAT(model.info().metadata,
                ElementsAre(Pair("doc_string", "Adds."), Pair("ir_version", "8"), Pair("licence", "MIT"),
                            Pair("opset_import", "ai.onnx:17"), Pair("producer_name", "by hand")));
  }
}

// Three products of "x", [n,8], with a fourth node that has an attribute.
Plan leaky_products() {
  GraphBuilder builder;
  ValueId x = builder.input("x", {-1, 8});
  for (unsigned layer = 0; layer < 3; ++layer)
    x = builder.node("MatMul", {x, builder.constant(random_floats({8, 8}, layer))});
  return builder.plan({builder.node("LeakyRelu", {x}, {{"alpha", 0.25F}}, "leaky")});
}

TEST(Queries, FindANodeByNameAndAStepByItsTask) {
  const SmallCluster cluster(1);
  const Model model = load(Runtime(cluster.state), leaky_products());
  const NodeInfo node = must(model.node("leaky"));
  EXPECT_EQ(node.op, "LeakyRelu");
  EXPECT_THAT(node.inputs, ElementsAre("MatMul2"));
  EXPECT_EQ(*node.attributes.find<float>("alpha"), 0.25F);
  EXPECT_THAT(error_of(model.node("leeky")), HasSubstr("did you mean 'leaky'"));

  const ScheduleInfo schedule =
      must(model.describe(std::vector<NamedTensor>{{"x", random_floats({2, 8}, 1)}}));
  ASSERT_NE(schedule.find_step(1, 0, 0), nullptr);
  EXPECT_THAT(schedule.find_step(1, 0, 0)->nodes, ElementsAre("MatMul1"));
  EXPECT_EQ(schedule.find_step(1, 1, 0), nullptr);
  EXPECT_EQ(schedule.find_step(3, 0, 0), nullptr);
  model.unload();
  EXPECT_THAT(error_of(model.node("leaky")), HasSubstr("unloaded"));
}

TEST(Gears, AreAllScheduledAtLoadAndKeptHereAndOnWorkers) {
  std::string sizes;
  for (int rows = 1; rows <= 70; ++rows) sizes += fmt::format("{},", 2 * rows);  // More than a cache holds.
  const Model plain = load(runtime_with(1), leaky_products());
  for (const std::optional<Spread> spread :
       std::vector<std::optional<Spread>>{{}, Spread::kSplit, Spread::kReplicate}) {
    std::atomic<int> made = 0;
    const auto count = [&](std::string_view, wire::Message::Reader message) {
      made += message.isScheduled();
    };
    SmallCluster cluster(1);
    cluster.on_message = count;
    const Runtime runtime = spread ? Runtime(cluster.state) : runtime_with(2, {.tap = count});
    const Model model = load(runtime, leaky_products(),
                             {.dynamic_batch_size = sizes, .placement = spread.value_or(Spread::kSplit)});
    EXPECT_EQ(made.exchange(0), spread ? 210 : 70);
    EXPECT_EQ(type_text(model.info().inputs.at(0)), "float32[2~140,8]");
    EXPECT_EQ(type_text(model.info().outputs.at(0)), "float32[2~140,8]");
    EXPECT_EQ(model.info().gears.at(2).outputs.at(0).shape, Shape({6, 8}));
    runtime.trim();
    for (const int64_t rows : {2, 140, 4, 2}) {
      const std::vector<NamedTensor> inputs = {{"x", random_floats({rows, 8}, 1)}};
      const Outputs outputs = must(model.run(inputs));
      EXPECT_EQ(outputs.gear, rows / 2 - 1);
      EXPECT_TRUE(same_bits(outputs.at(0), must(plain.run(inputs)).at(0)));
    }
    EXPECT_EQ(made, 0);
    EXPECT_THAT(error_of(run(model, random_floats({141, 8}, 1))), HasSubstr("the gears are x[2,8]; x[4,8];"));
  }
}

TEST(Gears, LeaveAStateOpen) {
  GraphBuilder builder;
  const ValueId past = builder.input("past", {-1, 1});
  const ValueId present =
      builder.node("Concat", {past, builder.input("x", {-1, 1})}, {{"axis", int64_t{0}}}, "present");
  Graph graph = builder.graph({present, builder.node("ReduceSum", {present})});
  graph.inputs.front().port.dims->front().symbol = "earlier";
  const Plan plan{.graph = std::make_shared<Graph>(std::move(graph))};
  const Runtime runtime = runtime_with(1);
  for (const char* gears : {"", "1;3"}) {
    const StateTensor cache = must(runtime.make_state("cache", floats({0, 1}, {})));
    const Model model = load(
        runtime, plan,
        {.input_shape = "past:-1,1;x:-1,1", .dynamic_dims = gears, .states = {{"past", "present", cache}}});
    must(run(model, floats({3, 1}, {1, 2, 3})));
    EXPECT_THAT(values_of<float>(must(run(model, floats({1, 1}, {10}))).at(0)), ElementsAre(16));
    EXPECT_EQ(run(model, floats({2, 1}, {1, 2})).has_value(), model.info().gears.empty());
  }
}

}  // namespace
}  // namespace cuelight::test
