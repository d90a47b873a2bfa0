#pragma once

#include <cstddef>

namespace cuelight {

// 0 where the system does not say.
size_t resident_memory();

}  // namespace cuelight
