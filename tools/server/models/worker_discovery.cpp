#include "server/models/worker_discovery.h"

#include "server/text_file.h"
#include "server/transport/access.h"

namespace cuelight::server {

Result<std::vector<std::string>> discover_workers(const ServerOptions& options) {
  std::vector<std::string> found;
  if (!options.worker_name.empty()) {
    CUELIGHT_ASSIGN(const std::vector<SocketAddress> addresses, resolve_address(options.worker_name));
    // A worker that has an address of each family would be listed twice.
    for (const SocketAddress& address : addresses) {
      if (address.is_v6() == addresses.front().is_v6()) found.push_back(address.text());
    }
  }
  if (!options.worker_file.empty()) {
    CUELIGHT_ASSIGN(const std::vector<std::string> lines, read_lines(options.worker_file));
    std::ranges::copy_if(lines, std::back_inserter(found),
                         [](const std::string& line) { return !line.empty() && !line.starts_with('#'); });
    if (found.empty()) return unavailable("{} lists no worker", options.worker_file.string());
  }
  std::ranges::copy(options.runtime.cluster.workers, std::back_inserter(found));
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace cuelight::server
