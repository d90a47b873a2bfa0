#include "cuelight/runtime/ops/supported.h"

#include <map>

#include "cuelight/runtime/ops/image/preprocess.h"
#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr size_t kMostOperatorsShown = 300;  // More than ONNX defines.

constexpr int kNewestMlOpset = 5;

bool is_in_ml_domain(std::string_view op) { return op.starts_with("ai.onnx.ml."); }

// Nobody numbers the versions of the other domains for all, and some files give those 1000.
Status check_opset_of(const Node& node) {
  if (node.custom_rule) return {};
  if (!is_in_open_domain(node.op)) return check_opset(node.opset);
  if (!is_in_ml_domain(node.op) || node.opset <= kNewestMlOpset) return {};
  return unsupported(
      "the model has opset {} of ai.onnx.ml, and the newest supported is {}; export it for an older opset",
      node.opset, kNewestMlOpset);
}

// The steps of an expansion trust the checks of the node that they came from, so no graph may name them.
const OpRule* find_graph_rule(const Node& node) {
  return node.op.starts_with(kInternalDomain) && node.op != kPreprocessOp ? nullptr : find_rule(node);
}

struct Uses {
  const Node* first = nullptr;
  size_t count = 0;
};

std::string entry_for(const Uses& uses) {
  const Node& node = *uses.first;
  std::string text = printable(node.op);
  if (const OpRule* rule = find_graph_rule(node)) {
    text += fmt::format(" at opset {}, which needs opset {} or later", node.opset, rule->since);
  }
  if (uses.count == 1) return text + fmt::format(" (node '{}')", printable(node.name));
  return text + fmt::format(" ({} nodes, such as '{}')", uses.count, printable(node.name));
}

std::string advice_for(const std::map<std::string_view, Uses>& missing) {
  bool may_be_custom = false;
  for (const auto& [op, uses] : missing) {
    if (op.starts_with("com.microsoft.nchwc.")) {
      return ". ONNX Runtime optimised this file for one processor; use the original file, or have it "
             "optimised at the level \"extended\"";
    }
    may_be_custom |= is_in_open_domain(op) && !find_rule(*uses.first);
  }
  return may_be_custom ? ". A custom operator must be registered wherever the model is loaded, such as with "
                         "--operators LIBRARY; see docs/custom-operators.md"
                       : "";
}

}  // namespace

bool is_in_open_domain(std::string_view op) {
  const size_t dot = op.substr(0, op.find(':')).rfind('.');  // An overload's name follows a colon.
  return dot != std::string_view::npos && dot > 0 && op.substr(0, dot) != "ai.onnx" &&
         !op.starts_with(kInternalDomain);
}

int default_opset(const Node& node) {
  if (node.custom_rule) return node.custom_rule->since;
  if (!is_in_open_domain(node.op)) return kNewestOpset;
  return is_in_ml_domain(node.op) ? kNewestMlOpset : 1;
}

Status check_opset(int64_t opset) {
  if (opset < 1) return invalid("the model has opset {}, but opsets start at 1", opset);
  if (opset > kNewestOpset) {
    return unsupported("the model has opset {}, and the newest supported is {}; export it for an older opset",
                       opset, kNewestOpset);
  }
  return {};
}

Status check_supported(std::span<const Node> nodes) {
  std::map<std::string_view, Uses> missing;
  for (const Node& node : nodes) {
    const OpRule* rule = find_graph_rule(node);
    if (rule) CUELIGHT_TRY(check_opset_of(node));
    if (!rule || node.opset < rule->since) ++missing.try_emplace(node.op, Uses{&node}).first->second.count;
  }
  if (missing.empty()) return {};

  std::string list;
  size_t shown = 0;
  for (const auto& [op, uses] : missing) {
    if (shown == kMostOperatorsShown) break;
    list += (shown++ ? "; " : "") + entry_for(uses);
  }
  if (shown < missing.size()) list += fmt::format("; and {} more", missing.size() - shown);
  return unsupported("unsupported operator{}: {}{}", shown == 1 ? "" : "s", list, advice_for(missing));
}

}  // namespace cuelight
