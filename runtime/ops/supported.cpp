#include "cuelight/runtime/ops/supported.h"

#include <map>

#include "cuelight/runtime/ops/rule.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr size_t kMostOperatorsShown = 300;  // More than ONNX defines.

struct Uses {
  const Node* first = nullptr;
  size_t count = 0;
};

std::string entry_for(const Uses& uses) {
  const Node& node = *uses.first;
  std::string text = printable(node.op);
  if (const OpRule* rule = find_rule(node.op)) {
    text += fmt::format(" at opset {}, which needs opset {} or later", node.opset, rule->since);
  }
  if (uses.count == 1) return text + fmt::format(" (node '{}')", printable(node.name));
  return text + fmt::format(" ({} nodes, such as '{}')", uses.count, printable(node.name));
}

}  // namespace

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
    const OpRule* rule = find_rule(node.op);
    if (rule) CUELIGHT_TRY(check_opset(node.opset));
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
  return unsupported("unsupported operator{}: {}", shown == 1 ? "" : "s", list);
}

}  // namespace cuelight
