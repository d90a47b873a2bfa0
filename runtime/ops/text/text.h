#pragma once

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// For the `gives_strings` of a rule.
inline bool first_output_is_strings(const Node& /*node*/, size_t output) { return output == 0; }

void add_string_normalizer_rule(Rules& rules);
void add_tokenizer_rule(Rules& rules);
void add_tf_idf_rule(Rules& rules);
void add_murmur_hash_rule(Rules& rules);

}  // namespace cuelight
