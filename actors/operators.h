#pragma once

#include "cuelight/actors/cuelight.h"

namespace cuelight {

// A runtime's cached models of one operator.
class Runtime::Operators {
 public:
  void clear() {}
};

}  // namespace cuelight
