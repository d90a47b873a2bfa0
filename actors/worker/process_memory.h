#pragma once

#include <cstddef>

namespace cuelight {

// The machine's memory, or the container's limit if that is less.
size_t usable_memory();
// 0 where the system does not say.
size_t resident_memory();

}  // namespace cuelight
