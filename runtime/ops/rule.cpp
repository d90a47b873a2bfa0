#include "cuelight/runtime/ops/rule.h"

#include <algorithm>

#include "cuelight/runtime/ops/families.h"

namespace cuelight {

std::span<const OpRule> all_rules() {
  static const Rules kRules = [] {
    Rules rules;
    add_control_family(rules);
    add_convolution_family(rules);
    add_elementwise_family(rules);
    add_image_family(rules);
    add_indexing_family(rules);
    add_matrix_family(rules);
    add_movement_family(rules);
    add_normalization_family(rules);
    add_pooling_family(rules);
    add_quantized_family(rules);
    add_random_family(rules);
    add_recurrent_family(rules);
    add_reduction_family(rules);
    add_signal_family(rules);
    add_transformer_family(rules);
    std::sort(rules.begin(), rules.end(), [](const OpRule& a, const OpRule& b) { return a.name < b.name; });
    return rules;
  }();
  return kRules;
}

const OpRule* find_rule(std::string_view op) {
  const std::span<const OpRule> rules = all_rules();
  const auto found =
      std::partition_point(rules.begin(), rules.end(), [&](const OpRule& rule) { return rule.name < op; });
  return found != rules.end() && found->name == op ? &*found : nullptr;
}

}  // namespace cuelight
