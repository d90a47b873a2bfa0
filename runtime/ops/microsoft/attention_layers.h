#pragma once

#include "cuelight/runtime/ops/rule.h"

// What the attention operators of com.microsoft share.

namespace cuelight {

// `scores` is [batch, heads, queries, keys]. The bias may have 1 for either of the first two.
Status check_attention_bias(const NodeFacts& node, size_t input, Shape scores);
// The attributes of kLayerAttention that count the heads and give the node's scale.
std::vector<Attribute> layer_attention_attributes(const NodeFacts& node, int64_t heads, int64_t key_heads);

void add_gated_delta_net_rules(Rules& rules);
void add_gated_layers_rules(Rules& rules);
void add_group_query_attention_rules(Rules& rules);

}  // namespace cuelight
