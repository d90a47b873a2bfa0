#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_linear_svm_rules(Rules& /*rules*/) {}

}  // namespace cuelight
