#include "cuelight/actors/cuelight.h"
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

}  // namespace cuelight
