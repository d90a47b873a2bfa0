#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_qlinear_rules(Rules& /*rules*/) {}

}  // namespace cuelight
