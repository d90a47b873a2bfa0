#include "cuelight/runtime/ops/families.h"

namespace cuelight {

void add_text_features_rules(Rules& /*rules*/) {}

}  // namespace cuelight
