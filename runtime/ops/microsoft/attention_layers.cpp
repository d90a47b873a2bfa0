#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_attention_layers_rules(Rules& /*rules*/) {}

}  // namespace cuelight
