// From texts to tokens, and from tokens to numbers.

#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/text/text.h"

namespace cuelight {

void add_text_features_rules(Rules& rules) {
  add_tokenizer_rule(rules);
  add_tf_idf_rule(rules);
  add_murmur_hash_rule(rules);
}

}  // namespace cuelight
