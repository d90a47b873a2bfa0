#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_block_quantized_rules(Rules& /*rules*/) {}

}  // namespace cuelight
