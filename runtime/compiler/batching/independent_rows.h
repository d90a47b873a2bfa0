#pragma once

#include "cuelight/runtime/compiler/signature.h"
#include "cuelight/runtime/compiler/target.h"

namespace cuelight {

// Succeeds only if a run whose inputs have `rows` rows on their first axis gives each range of as many rows
// as `alone` has the very bits of a run of only those. The error names the first node for which that is not
// proven. It holds for the CPU's kernels.
Status prove_rows_independent(const Plan& plan, const Feeds& alone, int64_t rows, const Target& target);

}  // namespace cuelight
