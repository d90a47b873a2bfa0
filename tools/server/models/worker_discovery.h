#pragma once

#include "server/options.h"

namespace cuelight::server {

// Those that the options list, and those that their DNS name and their file have at present, sorted. It may
// block.
Result<std::vector<std::string>> discover_workers(const ServerOptions& options);

}  // namespace cuelight::server
