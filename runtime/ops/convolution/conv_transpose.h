#pragma once

#include "cuelight/runtime/ops/common/window.h"

namespace cuelight {

// For the operators that undo a sliding window, that window: its `input` is the node's output.
Result<Window> conv_transpose_window(const NodeFacts& node);
Result<Window> col2im_window(const NodeFacts& node);

}  // namespace cuelight
