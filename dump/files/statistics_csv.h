#pragma once

#include "cuelight/dump/files/dumped_tensor.h"

// The format of statistics.csv. Each line comes with its newline, and holds no other.
namespace cuelight {

std::string statistics_heading(std::span<const Statistic> chosen);
std::string statistics_row(const DumpedTensor& dumped, std::span<const Statistic> chosen);

}  // namespace cuelight
