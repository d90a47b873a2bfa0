#pragma once

// The values of the cluster options, as users type them.

#include <string>
#include <string_view>
#include <vector>

#include "cuelight/messages/result.h"
#include "cuelight/runtime/plan/options.h"

namespace cuelight::cli {

// "4096", "512M", "1.5G", "2GiB". K, M, G and T count in 1024s, and KB, MB, GB and TB in 1000s.
Result<size_t> parse_size(std::string_view text);
// "30,10", in microseconds and Gbit/s.
Result<std::optional<LinkCost>> parse_link(std::string_view text);

// "HOST:PORT". Only the form is checked.
Result<std::string> parse_address(std::string_view text);
// "HOST:PORT,HOST:PORT"
Result<std::vector<std::string>> parse_addresses(std::string_view text);

}  // namespace cuelight::cli
