#pragma once

#include "cuelight/runtime/compiler/parts/node_groups.h"
#include "cuelight/runtime/compiler/parts/partition.h"

namespace cuelight {

// Makes a part of each group, but for its host and its info. The first also gives those outputs of the model
// that no node makes.
Partition extract_parts(const Plan& plan, const Grouping& groups);
// Likewise, one part that has the very graph and ports of the model.
Partition unsplit(const Plan& plan);

}  // namespace cuelight
