#pragma once

#include <span>
#include <string>

#include "cuelight/messages/result.h"

namespace cuelight {

// The 32 bytes of SHA-256. A quicker hash would let one model's weights be made to pass for another's.
Result<std::string> digest_of_weight(std::span<const std::byte> bytes);

}  // namespace cuelight
