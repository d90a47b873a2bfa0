#include "cuelight/runtime/custom/registry.h"

#include "cuelight/runtime/custom/custom_rule.h"
#include "cuelight/runtime/custom/library.h"
#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/supported.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

Status check_custom_name(std::string_view name) {
  if (!is_in_open_domain(name) || name.ends_with('.') || name.find(':') != std::string_view::npos)
    return invalid("its name must have a domain other than ONNX's and cuelight's, as 'com.example.Cube' has");
  return find_rule(name) ? invalid("a built-in operator has that name, and cannot be replaced") : Status();
}

Status check_custom_count(std::string_view role, CustomOperator::Count count, int least) {
  if (least <= count.min && count.min <= count.max && count.max <= CustomOperator::kMostOperands) return {};
  return invalid("it has {} to {} {}, which is no range within {} to {}", count.min, count.max, role, least,
                 CustomOperator::kMostOperands);
}

Status check_custom_operator(const CustomOperator& op) {
  CUELIGHT_TRY(check_custom_name(op.name));
  if (op.since < 1) return invalid("its `since` is {}, but opsets start at 1", op.since);
  CUELIGHT_TRY(check_custom_count("inputs", op.inputs, 0));
  CUELIGHT_TRY(check_custom_count("outputs", op.outputs, 1));
  if (!op.compute) return invalid("it has no `compute`");
  if (!op.infer && (op.slices || !op.shape_inputs.empty()))
    return invalid("`slices` and `shape_inputs` need a shape rule");
  if (op.infer && !op.string_outputs.empty())
    return invalid("only an operator without a shape rule can give strings");
  for (const size_t input : op.shape_inputs) {
    if (input >= static_cast<size_t>(op.inputs.max))
      return invalid("its `shape_inputs` has {}, which is past its inputs", input);
  }
  return {};
}

}  // namespace

Result<OperatorRegistry> OperatorRegistry::create(std::span<const CustomOperator> operators,
                                                  std::span<const std::filesystem::path> libraries) {
  OperatorRegistry registry;
  for (const CustomOperator& op : operators) CUELIGHT_TRY(registry.add(op));
  for (size_t index = 0; index < libraries.size(); ++index) {
    const std::filesystem::path& path = libraries[index];
    std::error_code absent;
    const auto is_same = [&](const auto& earlier) {
      return std::filesystem::equivalent(earlier, path, absent);
    };
    if (std::ranges::any_of(libraries.first(index), is_same)) continue;
    if (const Status added = registry.add_library(path); !added)
      return within(fmt::format("operator library '{}'", path.string()), added.error());
  }
  return registry;
}

Status OperatorRegistry::add(CustomOperator op) {
  const Status sound =
      rules_.contains(op.name) ? invalid("it is registered twice") : check_custom_operator(op);
  if (!sound) return within(fmt::format("custom operator '{}'", printable(op.name)), sound.error());
  const std::shared_ptr<const OpRule> rule = make_custom_rule(std::move(op));
  rules_.emplace(rule->name, rule);
  return {};
}

Status OperatorRegistry::add_library(const std::filesystem::path& path) {
  CUELIGHT_ASSIGN(std::vector<CustomOperator> operators, load_operator_library(path));
  for (CustomOperator& op : operators) CUELIGHT_TRY(add(std::move(op)));
  return {};
}

std::shared_ptr<const OpRule> OperatorRegistry::find(std::string_view op) const {
  const auto found = rules_.find(op);
  return found == rules_.end() ? nullptr : found->second;
}

Result<std::shared_ptr<const Graph>> OperatorRegistry::resolve(
    const std::shared_ptr<const Graph>& graph) const {
  const auto is_resolved = [this](const Node& node) {
    return !node.custom_rule || node.custom_rule == find(node.op);
  };
  if (std::ranges::all_of(graph->nodes, is_resolved)) return graph;
  auto resolved = std::make_shared<Graph>(*graph);
  for (Node& node : resolved->nodes) node.custom_rule = find(node.op);
  CUELIGHT_TRY(check_graph(*resolved, InputTypes::kMayBeOpen));
  return resolved;
}

std::shared_ptr<const OpRule> unresolved_rule(std::string_view op) {
  if (find_rule(op) || !is_in_open_domain(op)) return nullptr;
  static const std::shared_ptr<const OpRule> kRule = make_custom_rule(
      {.inputs = {0, CustomOperator::kMostOperands},
       .outputs = {0, CustomOperator::kMostOperands},
       .takes_any_attribute = true,
       .compute = [](CustomCall&) { throw std::logic_error("its operator is not registered"); }});
  return kRule;
}

}  // namespace cuelight
