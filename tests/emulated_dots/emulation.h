#pragma once

#include <cstddef>

// x86's dot products, by SIMDe. Each operand is a vector of 256 bits, or of fewer `bytes`.

namespace cuelight::test {

void emulate_byte_dots(const void* a, const void* b, void* sums, size_t bytes);
void emulate_pair_dots(const void* a, const void* b, void* sums);
void emulate_pair_up(const void* first, const void* second, void* pairs);

}  // namespace cuelight::test
