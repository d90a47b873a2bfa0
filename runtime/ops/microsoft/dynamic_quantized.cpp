#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_dynamic_quantized_rules(Rules& /*rules*/) {}

}  // namespace cuelight
