#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_experimental_rules(Rules& /*rules*/) {}

}  // namespace cuelight
