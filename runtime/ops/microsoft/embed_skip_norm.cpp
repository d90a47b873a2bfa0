#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_embed_skip_norm_rules(Rules& /*rules*/) {}

}  // namespace cuelight
