#pragma once

// Which of the processor's instructions the kernels use. Highway picks the width of the vectors, and this
// the extensions for dot products, for which it has no targets.

#include <string_view>
#include <vector>

#include "cuelight/messages/result.h"

namespace cuelight::cpu {

struct Extensions {
  bool byte_dots_512 = false;  // AVX-512 VNNI
  bool byte_dots = false;      // AVX-VNNI, or Arm's SDOT
  bool pair_dots = false;      // AVX-512 BF16
};
const Extensions& extensions();
// Highway's name for the vectors in use.
std::string_view vector_target();

// The names of those that this processor runs, the best last.
std::vector<std::string_view> instruction_sets();
// For the whole process, and only while nothing is packed or running. What the processor lacks stays unused.
Status cap_instruction_set(std::string_view name);
// As CUELIGHT_MAX_ISA says at the first call.
Status cap_as_environment_says();

}  // namespace cuelight::cpu
