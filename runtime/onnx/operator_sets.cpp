#include "cuelight/runtime/onnx/operator_sets.h"

#include <unordered_set>

#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/supported.h"
#include "cuelight/runtime/support/fork_guard.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Fields that are newer than some generated classes.
constexpr int kOverloadOfNode = 8;
constexpr int kMetadataOfNode = 9;
constexpr int kOverloadOfFunction = 13;
constexpr int kDefaultsOfFunction = 11;

// The bytes of each string or message in that field, whether or not the classes know it.
std::vector<std::string> field_contents(const google::protobuf::Message& message, int number) {
  const ForkGuard guard;  // Protobuf builds its descriptors at first use, under a lock of the whole process.
  const google::protobuf::Reflection& fields = *message.GetReflection();
  std::vector<std::string> contents;
  if (const auto* known = message.GetDescriptor()->FindFieldByNumber(number)) {
    if (!known->is_repeated()) return {fields.GetString(message, known)};
    contents.resize(fields.FieldSize(message, known));
    for (int index = 0; index < std::ssize(contents); ++index)
      contents[index] = fields.GetRepeatedMessage(message, known, index).SerializeAsString();
    return contents;
  }
  const google::protobuf::UnknownFieldSet& unknown = fields.GetUnknownFields(message);
  for (int index = 0; index < unknown.field_count(); ++index) {
    const google::protobuf::UnknownField& field = unknown.field(index);
    if (field.number() == number && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      contents.emplace_back(field.length_delimited());
  }
  return contents;
}

std::string overload_in(const google::protobuf::Message& message, int number) {
  const std::vector<std::string> contents = field_contents(message, number);
  return contents.empty() ? "" : contents.back();
}

std::string marked_scope(const onnx::NodeProto& node) {
  for (const std::string& bytes : field_contents(node, kMetadataOfNode)) {
    onnx::StringStringEntryProto entry;
    if (entry.ParseFromString(bytes) && entry.key() == "cuelight.scope") return entry.value();
  }
  return "";
}

std::string domain_key(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

// ONNX binds to the highest version that is listed.
Result<Opsets> read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& listed) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& opset : listed) {
    if (domain_key(opset.domain()).empty()) CUELIGHT_TRY(check_opset(opset.version()));
    int& version = opsets[domain_key(opset.domain())];
    version = static_cast<int>(std::clamp<int64_t>(opset.version(), version, INT_MAX));
  }
  return opsets;
}

void name_nodes(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, const std::string& prefix) {
  std::unordered_set<std::string> names;
  for (const onnx::NodeProto& node : nodes) names.insert(node.name());
  for (int index = 0; index < nodes.size(); ++index) {
    for (int attempt = 1; nodes[index].name().empty(); ++attempt) {
      std::string name = fmt::format("{}{}_{}", prefix, nodes[index].op_type(), index);
      if (attempt > 1) name += fmt::format("_{}", attempt);
      if (names.insert(name).second) nodes[index].set_name(name);
    }
  }
}

}  // namespace

Failure nested_too_deeply() {
  return unsupported("subgraphs and functions nest past the limit of {} levels, or a function calls itself",
                     kMaxNesting);
}

Result<OperatorSets> OperatorSets::of(onnx::ModelProto& model, const OperatorRegistry& custom) {
  OperatorSets sets;
  sets.custom_ = &custom;
  CUELIGHT_ASSIGN(sets.opsets_, read_opsets(model.opset_import()));
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    if (const Status added = sets.add_function(function); !added)
      return within(fmt::format("function '{}'", printable(function.name())), added.error());
  }
  std::vector<Node> found;
  CUELIGHT_TRY(sets.collect_nodes(*model.mutable_graph()->mutable_node(), "", sets.opsets_, 0, found));
  CUELIGHT_TRY(check_supported(found));
  return sets;
}

Status OperatorSets::add_function(onnx::FunctionProto& proto) {
  const auto [entry, is_new] = functions_.try_emplace(
      {domain_key(proto.domain()), proto.name(), overload_in(proto, kOverloadOfFunction)});
  if (!is_new) return invalid("it is defined twice");
  LocalFunction& function = entry->second;
  function.proto = &proto;
  CUELIGHT_ASSIGN(function.opsets, read_opsets(proto.opset_import()));
  if (const auto standard = opsets_.find(""); standard != opsets_.end()) function.opsets.insert(*standard);
  for (const std::string& bytes : field_contents(proto, kDefaultsOfFunction)) {
    if (!function.defaults.emplace_back().ParseFromString(bytes))
      return invalid("an attribute's default is corrupt");
  }
  return {};
}

LocalFunction* OperatorSets::function_of(const onnx::NodeProto& node) {
  if (functions_.empty()) return nullptr;
  const auto found =
      functions_.find({domain_key(node.domain()), node.op_type(), overload_in(node, kOverloadOfNode)});
  return found == functions_.end() ? nullptr : &found->second;
}

Result<Node> OperatorSets::outline(const onnx::NodeProto& proto, const Opsets& opsets) const {
  Node node{.name = proto.name(), .op = proto.op_type(), .scope = marked_scope(proto)};
  if (node.op.empty()) return invalid("node '{}' has no operator", printable(node.name));
  const std::string domain = domain_key(proto.domain());
  if (const auto found = opsets.find(domain); found != opsets.end()) node.opset = found->second;
  // Opsets come after the graph, so a file that is cut between two of them still parses, and no version may
  // be guessed. But float16 converters add Casts without an opset, and a Cast needs no guess.
  if (domain.empty() && node.opset == 0 && node.op != "Cast")
    return invalid("the model has no opset for ONNX's own operators; the file may be truncated");
  if (!domain.empty()) node.op = domain + "." + node.op;
  // A function that the model lacks must not be taken for ONNX's operator of the same name.
  if (const std::string overload = overload_in(proto, kOverloadOfNode); !overload.empty())
    node.op += ":" + overload;
  node.custom_rule = custom_->find(node.op);
  if (node.opset == 0) node.opset = default_opset(node);
  return node;
}

Status OperatorSets::collect_nodes(Nodes& nodes, const std::string& prefix, const Opsets& opsets, int depth,
                                   std::vector<Node>& found) {
  if (depth > kMaxNesting) return nested_too_deeply();
  name_nodes(nodes, prefix);
  const auto collect_body = [&](onnx::AttributeProto& attribute, const std::string& owner,
                                const Opsets& own) {
    if (!attribute.has_g()) return Status();
    return collect_nodes(*attribute.mutable_g()->mutable_node(),
                         fmt::format("{}/{}/", printable(owner), printable(attribute.name())), own, depth + 1,
                         found);
  };
  for (onnx::NodeProto& proto : nodes) {
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute())
      CUELIGHT_TRY(collect_body(attribute, proto.name(), opsets));
    LocalFunction* function = function_of(proto);
    if (!function) {
      CUELIGHT_ASSIGN(Node node, outline(proto, opsets));
      if (node.op != kConstantOp) found.push_back(std::move(node));
    } else if (!std::exchange(function->is_collected, true)) {
      CUELIGHT_TRY(collect_nodes(*function->proto->mutable_node(), "", function->opsets, depth + 1, found));
      for (onnx::AttributeProto& attribute : function->defaults)
        CUELIGHT_TRY(collect_body(attribute, function->proto->name(), function->opsets));
    }
  }
  return {};
}

}  // namespace cuelight
