#pragma once

#include <array>
#include <cstdint>

// The loops of linear attention over a strip of a head's state, compiled for each instruction set.

namespace cuelight::cpu {

// One row of a strip stays in registers.
constexpr int64_t kStripColumns = 32;
using StripRow = std::array<float, kStripColumns>;

// The sum of each row times its weight.
StripRow weigh_rows(const StripRow* state, const float* weights, int64_t rows);
// Adds `value` times its weight to each row.
void add_to_rows(StripRow* state, const float* weights, int64_t rows, const StripRow& value);
// Multiplies each row by its factor. They are `step` apart.
void decay_rows(StripRow* state, const float* factors, int64_t step, int64_t rows);

}  // namespace cuelight::cpu
