#include "cuelight/actors/cuelight.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/custom/registry.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

std::string_view version() { return CUELIGHT_VERSION; }

std::vector<OperatorInfo> supported_operators() {
  std::vector<OperatorInfo> operators;
  for (const OpRule& rule : all_rules()) {
    if (!rule.name.starts_with(kInternalDomain)) operators.push_back({std::string(rule.name), rule.since});
  }
  return operators;
}

Result<std::vector<OperatorInfo>> supported_operators(const RuntimeOptions& options) {
  return guarded([&]() -> Result<std::vector<OperatorInfo>> {
    CUELIGHT_ASSIGN(const auto custom,
                    OperatorRegistry::create(options.operators, options.operator_libraries));
    std::vector<OperatorInfo> operators = supported_operators();
    for (const auto& [name, rule] : custom.rules())
      operators.push_back({std::string(name), rule->since, true});
    return operators;
  });
}

}  // namespace cuelight
