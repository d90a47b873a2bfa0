#include "cuelight/runtime/ops/rule.h"

#include <algorithm>

#include "cuelight/runtime/ops/families.h"

namespace cuelight {

std::span<const OpRule> all_rules() {
  static const Rules kRules = [] {
    Rules rules;
    for (AddRules* add : kRuleFiles) add(rules);
    std::ranges::sort(rules, {}, &OpRule::name);
    return rules;
  }();
  return kRules;
}

const OpRule* find_rule(std::string_view op) {
  const std::span<const OpRule> rules = all_rules();
  const auto found = std::ranges::lower_bound(rules, op, {}, &OpRule::name);
  return found != rules.end() && found->name == op ? &*found : nullptr;
}

}  // namespace cuelight
