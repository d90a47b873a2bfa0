#include "cuelight/actors/cluster/cluster.h"

#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/devices/device.h"

namespace cuelight {

Status check_cluster(const ClusterOptions& options) {
  const int64_t count = std::ssize(options.workers) + options.local_workers;
  if (options.local_workers < 0 || std::cmp_greater(count, ClusterOptions::kMaxWorkers)) {
    return invalid("{} workers were asked for; give up to {}",
                   options.local_workers < 0 ? options.local_workers : count, ClusterOptions::kMaxWorkers);
  }
  for (const std::string& address : options.workers) {
    CUELIGHT_TRY(check_address(address));
    if (std::ranges::count(options.workers, address) > 1)
      return invalid("worker {} is listed twice", address);
  }
  return {};
}

Result<std::unique_ptr<Cluster>> open_cluster(const RuntimeOptions& options,
                                              const std::filesystem::path& keys, Network& network,
                                              const Services& services) {
  auto cluster = std::make_unique<Cluster>(Cluster{network, options.cluster.workers, random_token()});
  if (const int count = options.cluster.local_workers; count > 0) {
    const int threads =
        options.threads > 0 ? options.threads : std::max(services.device.target().cores / count, 1);
    CUELIGHT_ASSIGN(cluster->processes, LocalWorkers::start(options, threads, keys, services.log));
    // First, as parts dial only later ones, and no other machine can dial these.
    const std::vector<std::string> local = cluster->processes->addresses();
    cluster->workers.insert(cluster->workers.begin(), local.begin(), local.end());
  }
  return cluster;
}

}  // namespace cuelight
