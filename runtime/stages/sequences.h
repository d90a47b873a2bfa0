#pragma once

#include "cuelight/runtime/stages/stage_value.h"

namespace cuelight {

// The one output of an operator on sequences or optionals, or of Identity. An omitted input is nothing.
Result<StageValue> run_sequence_op(const Node& node, const StageValues& inputs, const StopCheck& stop_check);

}  // namespace cuelight
