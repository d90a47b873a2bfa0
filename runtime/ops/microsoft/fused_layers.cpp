#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_fused_layers_rules(Rules& /*rules*/) {}

}  // namespace cuelight
