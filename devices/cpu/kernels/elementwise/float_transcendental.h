#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace cuelight::cpu {

// A function's attributes, in the order of its row in transcendental.cpp.
using FunctionSettings = std::array<double, 2>;
using FloatFunction = void (*)(const float* from, float* to, int64_t count, FunctionSettings);

// The operator on float32, vectorised for this machine. Null where there is no such form.
FloatFunction float_function(std::string_view op);

}  // namespace cuelight::cpu
