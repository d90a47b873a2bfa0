#pragma once

#include "cuelight/dump/diff.h"
#include "output/terminal.h"

namespace cuelight::cli {

Json difference_json(const TensorDifference& one);
void print_difference(std::string_view label, const TensorDifference& one);

}  // namespace cuelight::cli
