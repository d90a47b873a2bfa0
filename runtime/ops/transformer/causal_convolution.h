#pragma once

#include <string_view>

namespace cuelight {

// ONNX's CausalConvWithState with an attribute "dilation", which also multiplies the length of the state.
constexpr std::string_view kDilatedCausalConv = "cuelight.DilatedCausalConv";

}  // namespace cuelight
