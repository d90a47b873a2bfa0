#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_string_functions_rules(Rules& /*rules*/) {}

}  // namespace cuelight
