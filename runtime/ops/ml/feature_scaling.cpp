#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_feature_scaling_rules(Rules& /*rules*/) {}

}  // namespace cuelight
