#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_encoders_rules(Rules& /*rules*/) {}

}  // namespace cuelight
