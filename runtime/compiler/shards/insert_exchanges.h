#pragma once

#include "cuelight/runtime/compiler/compile.h"

namespace cuelight {

// Leaves one shard's share of the operations. It sends each share as soon as it is computed, and receives a
// tensor just before its first reader. All shards keep the operations' one order, and a send never waits, so
// no two can wait for each other.
Status insert_exchanges(FusedFlow& fused, const ShardPlace& place);

}  // namespace cuelight
