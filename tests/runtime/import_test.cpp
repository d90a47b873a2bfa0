#include "cuelight/runtime/onnx/import.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

#include <numeric>

#include "cuelight/runtime/onnx/external_data.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "support/scratch_folder.h"
#include "support/tensors.h"

namespace cuelight::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Models are written in protobuf's text format.
const std::string kHead = "ir_version: 8 opset_import { version: 17 }";
const std::string kInputX = "input { name: 'x' type { tensor_type { elem_type: 1 } } }";
const std::string kOutputY = "output { name: 'y' }";

std::string node(std::string_view op, std::string_view inputs, std::string_view outputs,
                 std::string_view rest = "") {
  return fmt::format("node {{ op_type: '{}' input: [{}] output: [{}] {} }}", op, inputs, outputs, rest);
}
std::string relu(std::string_view rest = "") { return node("Relu", "'x'", "'y'", rest); }
std::string initializer(const std::string& fields) { return "initializer { name: 'y' " + fields + " }"; }
std::string constant(const std::string& attribute) {
  return node("Constant", "", "'y'", "attribute { " + attribute + " }");
}

// `graph` gets the input x and the output y.
onnx::ModelProto model_of(const std::string& graph, const std::string& head = kHead) {
  onnx::ModelProto model;
  const std::string text = head + " graph { " + kInputX + kOutputY + graph + " }";
  if (!google::protobuf::TextFormat::ParseFromString(text, &model)) throw std::runtime_error(text);
  return model;
}

Result<Graph> import_bytes(const std::string& bytes, const std::filesystem::path& path = {}) {
  return import_onnx(std::as_bytes(std::span(bytes)), path);
}
Result<Graph> load(const onnx::ModelProto& model, const std::filesystem::path& path = {}) {
  return import_bytes(model.SerializeAsString(), path);
}

Tensor constant_output(const Graph& graph) {
  const std::optional<Tensor>& tensor = graph.values[graph.outputs[0].value].constant;
  if (!tensor) throw std::runtime_error("the output is no constant");
  return *tensor;
}

std::vector<std::string> node_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) names.push_back(node.name);
  return names;
}

TEST(Import, ReadsConstantsInEveryEncoding) {
  const struct {
    std::string graph;
    std::string type;
    std::vector<double> values;
  } cases[] = {
      {initializer("data_type: 1 dims: 2 float_data: [1.5, -2]"), "float32[2]", {1.5, -2}},
      {initializer(R"(data_type: 1 raw_data: '\0\0\300\77')"), "float32[]", {1.5}},
      {initializer("data_type: 1 dims: [2, 0] raw_data: ''"), "float32[2,0]", {}},
      {initializer("data_type: 2 dims: 2 int32_data: [255, 1]"), "uint8[2]", {255, 1}},
      {initializer("data_type: 3 dims: 2 int32_data: [-128, 127]"), "int8[2]", {-128, 127}},
      {initializer("data_type: 4 int32_data: 65535"), "uint16[]", {65535}},
      {initializer("data_type: 5 int32_data: -300"), "int16[]", {-300}},
      {initializer("data_type: 6 int32_data: -70000"), "int32[]", {-70000}},
      {initializer("data_type: 7 int64_data: -5000000000"), "int64[]", {-5e9}},
      {initializer("data_type: 9 dims: 2 int32_data: [0, 256]"), "bool[2]", {0, 1}},
      {initializer("data_type: 10 dims: 2 int32_data: [0xc000, -16384]"), "float16[2]", {-2, -2}},
      {initializer("data_type: 11 double_data: 0.1"), "float64[]", {0.1}},
      {initializer("data_type: 12 dims: 2 uint64_data: [4000000000, 1]"), "uint32[2]", {4e9, 1}},
      {initializer("data_type: 13 uint64_data: 10000000000000000000"), "uint64[]", {1e19}},
      {initializer("data_type: 16 int32_data: 0x3fc0"), "bfloat16[]", {1.5}},
      {constant("name: 'value' type: TENSOR t { data_type: 6 dims: 1 int32_data: 7 }"), "int32[1]", {7}},
      {constant("name: 'value_float' type: FLOAT f: 0.5"), "float32[]", {0.5}},
      {constant("name: 'value_floats' type: FLOATS floats: [1, 2]"), "float32[2]", {1, 2}},
      {constant("name: 'value_int' type: INT i: -3"), "int64[]", {-3}},
      {constant("name: 'value_ints' type: INTS"), "int64[0]", {}},
  };
  for (const auto& [text, type, values] : cases) {
    const Graph graph = must(load(model_of(text)));
    EXPECT_TRUE(graph.nodes.empty());
    const Tensor tensor = constant_output(graph);
    ASSERT_EQ(to_string(tensor.type()), type);
    for (int64_t index = 0; index < tensor.size(); ++index)
      EXPECT_EQ(tensor.as_double(index), values[index]) << type;
  }
}

TEST(Import, MovesLargeWeights) {
  onnx::TensorProto proto;
  proto.set_data_type(onnx::TensorProto::UINT8);
  proto.add_dims(10'000);
  proto.set_raw_data(std::string(10'000, 7));
  const void* parsed = proto.raw_data().data();
  ExternalData external("");
  const Tensor tensor = must(take_tensor(proto, external));
  EXPECT_EQ(tensor.data(), parsed);
  EXPECT_EQ(tensor.as_double(9'999), 7);
  EXPECT_TRUE(proto.raw_data().empty());
}

TEST(Import, ReadsPorts) {
  const Graph graph = must(load(model_of(relu() + R"(
      input { name: 'ids' type { tensor_type { elem_type: 7 shape {
          dim { dim_param: 'batch' } dim { dim_value: -1 } dim {} dim { dim_value: 0 } dim { dim_value: 3 } } } } }
      input { name: 'flag' type { tensor_type { elem_type: 9 shape {} } } }
      output { name: 'y' } output { name: 'x' })")));
  ASSERT_EQ(graph.inputs.size(), 3);
  EXPECT_EQ(type_text(graph.inputs[0].port), "float32[...]");
  EXPECT_EQ(type_text(graph.inputs[1].port), "int64[batch,?,?,0,3]");
  EXPECT_EQ(type_text(graph.inputs[2].port), "bool[]");
  ASSERT_EQ(graph.outputs.size(), 3);
  EXPECT_EQ(type_text(graph.outputs[0].port), "?[...]");
  EXPECT_EQ(graph.outputs[1].value, graph.outputs[0].value);
  EXPECT_EQ(graph.outputs[2].value, graph.inputs[0].value);
}

TEST(Import, AnInitializerIsADefaultFromIrVersion4) {
  onnx::ModelProto model = model_of(relu() + "initializer { name: 'x' data_type: 1 float_data: 2 }");
  model.set_ir_version(4);
  const Graph graph = must(load(model));
  ASSERT_EQ(graph.inputs.size(), 1);
  EXPECT_TRUE(graph.inputs[0].port.has_default);
  EXPECT_TRUE(graph.values[graph.inputs[0].value].constant);
  model.set_ir_version(3);
  EXPECT_TRUE(must(load(model)).inputs.empty());
}

TEST(Import, ReadsNodes) {
  const Graph graph = must(load(model_of(
      node("Clip", "'x', '', 'x', ''", "'a', ''", "domain: 'ai.onnx'") +
          node("LeakyRelu", "'a'", "'y'", "name: 'Clip_0' attribute { name: 'alpha' type: FLOAT f: 0.5 }"),
      "ir_version: 8 opset_import { domain: 'ai.onnx' version: 16 } opset_import { version: 13 }")));
  ASSERT_THAT(node_names(graph), ElementsAre("Clip_0_2", "Clip_0"));
  const Node& clip = graph.nodes.front();
  EXPECT_EQ(clip.op, "Clip");
  EXPECT_EQ(clip.opset, 16);
  EXPECT_THAT(clip.inputs, ElementsAre(graph.inputs[0].value, kNoValue, graph.inputs[0].value));
  EXPECT_EQ(clip.outputs, graph.nodes.back().inputs);
  EXPECT_EQ(graph.nodes.back().attributes.real("alpha", 0), 0.5);
}

// Node i writes tensor i from earlier ones. The nodes stand in the file as `order` says.
onnx::ModelProto shuffled_chain(const std::vector<int>& order) {
  onnx::ModelProto model = model_of(relu());
  for (const int index : order) {
    onnx::NodeProto& node = *model.mutable_graph()->add_node();
    node.set_name(std::to_string(index));
    node.set_op_type("Clip");
    for (const int source : {index - 1, index / 2 - 1})
      node.add_input(source < 0 ? "x" : std::to_string(source));
    node.add_output(node.name());
  }
  return model;
}

TEST(Import, SortsNodes) {
  std::vector<int> order(50'000);  // One chain, entered at its far end.
  std::iota(order.rbegin(), order.rend(), 0);
  std::shuffle(order.begin() + 1, order.end(), std::mt19937(1));
  const std::vector<std::string> names = node_names(must(load(shuffled_chain(order))));
  ASSERT_EQ(names.size(), order.size() + 1);
  for (size_t index = 0; index < order.size(); ++index) ASSERT_EQ(names[index + 1], std::to_string(index));

  const std::string sorted =
      node("Relu", "'x'", "'a'") + node("Relu", "'a'", "'y'") + node("Relu", "'x'", "'b'");
  EXPECT_THAT(node_names(must(load(model_of(sorted)))), ElementsAre("Relu_0", "Relu_1", "Relu_2"));
}

TEST(Import, NamesOnlyTheNodesOnACycle) {
  const std::string graph = node("Relu", "'a'", "'y'") + node("Relu", "'c'", "'a'") +
                            node("Tanh", "'a'", "'b'") + node("Relu", "'b'", "'c'");
  EXPECT_EQ(error_of(load(model_of(graph))),
            "the graph has a cycle: node 'Relu_1' (Relu) -> node 'Tanh_2' (Tanh) -> node 'Relu_3' (Relu) -> "
            "node 'Relu_1' (Relu)");

  std::vector<int> order(100);
  std::iota(order.begin(), order.end(), 0);
  onnx::ModelProto ring = shuffled_chain(order);
  ring.mutable_graph()->mutable_node(1)->set_input(0, "99");
  EXPECT_THAT(error_of(load(ring)), HasSubstr("-> 92 more ->"));
}

struct Refusal {
  std::string graph;
  std::string message;
  std::string head = kHead;
};

void expect_refused(ErrorKind kind, const std::vector<Refusal>& cases) {
  for (const auto& [graph, message, head] : cases) {
    const Result<Graph> result = load(model_of(graph, head));
    EXPECT_THAT(error_of(result), HasSubstr(message));
    EXPECT_TRUE(!result && result.error().kind == kind) << message;
  }
}

TEST(Import, NamesTheFaultOfAnInvalidModel) {
  expect_refused(
      ErrorKind::kInvalid,
      {
          {"", "output 'y': tensor 'y' is not an input"},
          {node("Relu", "'z'", "'y'"), "node 'Relu_0' (Relu): tensor 'z' is not an input"},
          {node("Relu", R"('a\nb\377')", "'y'", R"(name: '\033[2J')"),
           R"(node '\x1b[2J' (Relu): tensor 'a\x0ab\xff')"},
          {node("Relu", "'y'", "'y'"), "cycle"},
          {node("", "'x'", "'y'"), "has no operator"},
          {node("Concat", "'x', ''", "'y'", "attribute { name: 'axis' type: INT }"), "input 1 is omitted"},
          {relu() + relu(), "node 'Relu_1' (Relu): tensor 'y' is defined twice"},
          {relu() + kInputX, "tensor 'x' is defined twice"},
          {relu() + initializer("data_type: 1 float_data: 1"), "tensor 'y' is defined twice"},
          {relu() + "input { name: 'z' }", "input 'z': it has no element type"},
          {relu("attribute { name: 'a' i: 1 }"), "attribute 'a': it has no type"},
          {relu("attribute { name: 'a' type: INT ref_attr_name: 'b' }"), "outside any function"},
          {relu(), "no opset for ONNX's own", "ir_version: 8 opset_import { domain: 'my' version: 1 }"},
          {relu(), "opsets start at 1", "ir_version: 8 opset_import {}"},
          {initializer("float_data: 1"), "initializer 'y': it has no element type"},
          {initializer("data_type: 1 dims: 100000000000 float_data: 1"), "but 1 are stored"},
          {initializer("data_type: 1 dims: 100000000000 raw_data: 'abcd'"), "but 4 were given"},
          {initializer("data_type: 1 dims: [-1, -1] float_data: 1"), "negative size"},
          {initializer("data_type: 1 dims: [4294967296, 4294967296]"), "past the limit"},
          {initializer("data_type: 2 int32_data: 256"), "256, which does not fit uint8"},
          {node("Constant", "", "'y'"), "it has 0 attributes"},
          {node("Constant", "'x'", "'y'"), "no inputs and 1 output"},
          {constant("name: 'value' type: INT"), "'value' is unknown or has the wrong type"},
      });
}

TEST(Import, NamesWhatItDoesNotSupport) {
  expect_refused(
      ErrorKind::kUnsupported,
      {
          {relu(), "opset 28", "ir_version: 8 opset_import { version: 28 }"},
          {relu() + "input { name: 's' type { sparse_tensor_type {} } }", "input 's': sparse"},
          {relu() + "input { name: 's' type { sequence_type { elem_type { sequence_type {} } } } }",
           "input 's': a sequence can hold only tensors"},
          {relu() + "output { name: 'y' type { map_type { key_type: 6 } } }", "output 'y': a map's keys"},
          {relu() + "input { name: 's' type { tensor_type { elem_type: 14 } } }", "complex64 is not"},
          {initializer("data_type: 15"), " complex128 is not"},
          {initializer("data_type: 99"), "number 99 is not"},
          {initializer("data_type: 1 segment {}"), "segments"},
          {constant("name: 'value' type: TENSORS"), "TENSORS are not"},
      });
}

TEST(Import, ListsOperatorsBeforeAnythingThatBelongsToThem) {
  onnx::ModelProto model =
      model_of(relu("name: 'call'") +
               node("If", "'x'", "'a'",
                    "attribute { name: 'then_branch' type: GRAPH g { node { op_type: 'Blur' } } }") +
               node("Relu", "'s'", "'b'", "domain: 'my'") + "initializer { name: 's' data_type: 8 }");
  model.mutable_graph()->mutable_node(0)->mutable_unknown_fields()->AddLengthDelimited(8, "an overload");
  EXPECT_EQ(error_of(load(model)),
            "unsupported operators: Blur (node 'If_1/then_branch/Blur_0'); Relu:an overload (node 'call'); "
            "my.Relu (node 'Relu_2')"
            ". A custom operator must be registered wherever the model is loaded, such as with --operators "
            "LIBRARY; see docs/custom-operators.md");
}

TEST(Import, SaysWhatAFileIsInstead) {
  EXPECT_EQ(error_of(import_bytes("")), "the file is empty");
  EXPECT_EQ(error_of(import_bytes("<!DOCTYPE html>\n<html>")), "not an ONNX model");
  EXPECT_THAT(error_of(import_bytes("PK\3\4....")), HasSubstr("zip archive"));
  EXPECT_THAT(error_of(import_bytes("version https://git-lfs.github.com/spec/v1\n")), HasSubstr("Git LFS"));
  const std::string whole = model_of(relu()).SerializeAsString();
  for (size_t size = 2; size < whole.size(); ++size) {
    EXPECT_THAT(error_of(import_bytes(whole.substr(0, size))), HasSubstr("truncated")) << size;
  }
}

TEST(Import, AnswersEveryCorruptionWithOneLine) {
  const std::string whole =
      model_of(initializer("data_type: 3 dims: 2 int32_data: [1, 2]") + node("Clip", "'x', '', 'y'", "'a'") +
               node("Elu", "'a'", "'b'", "attribute { name: 'alpha' type: FLOAT f: 1 }"))
          .SerializeAsString();
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const Result<Graph> graph = import_bytes(bytes);
    refused += !graph;
    const std::string message = error_of(graph);
    ASSERT_TRUE(std::all_of(message.begin(), message.end(), [](uint8_t byte) { return byte >= ' '; }))
        << message;
  }
  EXPECT_GT(refused, 2000);
}

class ExternalWeights : public testing::Test {
 protected:
  ExternalWeights() { folder.write("model/data/w.bin", "\1\0\2\0\3\0\4\0"s); }

  // Two int16 elements.
  Result<Tensor> read(const std::string& location, const std::string& offset = "",
                      const std::string& length = "") {
    std::string fields = "data_type: 5 dims: 2 data_location: EXTERNAL";
    for (const auto& [key, value] :
         {std::pair{"location", location}, {"offset", offset}, {"length", length}}) {
      if (!value.empty()) fields += fmt::format(" external_data {{ key: '{}' value: '{}' }}", key, value);
    }
    return load(model_of(initializer(fields)), folder / "model/model.onnx").map(constant_output);
  }

  const ScratchFolder folder;
};

TEST_F(ExternalWeights, AreMappedWhereAlignedAndElseCopied) {
  EXPECT_THAT(values_of<int16_t>(must(read("./data/../data/w.bin"))), ElementsAre(1, 2));
  const Tensor mapped = must(read("data/w.bin", "4", "4"));
  EXPECT_THAT(values_of<int16_t>(mapped), ElementsAre(3, 4));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(mapped.data()) % kTensorAlignment, 4);
  const Tensor copied = must(read("data/w.bin", "1"));
  EXPECT_THAT(values_of<int16_t>(copied), ElementsAre(0x200, 0x300));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(copied.data()) % kTensorAlignment, 0);
}

TEST_F(ExternalWeights, MayNotBeLinkedOrNamedOutsideTheFolder) {
  const std::string blob = folder.write("blob", "\7\0\6\0"s);
  std::filesystem::create_symlink("../blob", folder / "model/link");
  EXPECT_THAT(error_of(read("link")), HasSubstr("blob', outside the model's folder"));
  for (const std::string& location : {blob, "../blob"s, "data/../../blob"s, R"(link\000x)"s}) {
    EXPECT_THAT(error_of(read(location)), HasSubstr("not a relative path inside the model's folder"));
  }
}

TEST_F(ExternalWeights, AreCheckedAgainstTheirFile) {
  folder.write("model/pointer", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(error_of(read("pointer")), HasSubstr("pointer': the file is a Git LFS pointer"));
  EXPECT_THAT(error_of(read("gone")), HasSubstr("model/gone': No such file"));
  EXPECT_THAT(error_of(read("")), HasSubstr("has no location"));
  EXPECT_THAT(error_of(read("data/w.bin", "6")), HasSubstr("'data/w.bin' is truncated"));
  EXPECT_THAT(error_of(read("data/w.bin", "18446744073709551614")), HasSubstr("is truncated"));
  EXPECT_THAT(error_of(read("data/w.bin", "-2")), HasSubstr("the offset '-2'"));
  EXPECT_THAT(error_of(read("data/w.bin", "0", "4x")), HasSubstr("the length '4x'"));
  EXPECT_THAT(error_of(read("data/w.bin", "0", "8")), HasSubstr("takes 4 bytes"));
}

}  // namespace
}  // namespace cuelight::test
