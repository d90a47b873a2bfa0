#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_tree_ensemble_rules(Rules& /*rules*/) {}

}  // namespace cuelight
