#pragma once

#include "cuelight/actors/cluster/local_workers.h"
#include "cuelight/actors/link/network.h"
#include "cuelight/actors/system/services.h"

namespace cuelight {

// Follows an error that a worker reported, with its address and a closing bracket.
constexpr std::string_view kOnWorker = " (on worker ";

// A runtime's workers. Each of its models makes links of its own to them.
struct Cluster {
  Network& network;
  std::vector<std::string> workers;
  uint64_t client = 0;                      // Tells this runtime's pools and streams from those of others.
  std::unique_ptr<LocalWorkers> processes;  // They are the first of the workers.

  bool shares_log_with(size_t worker) const { return processes && worker < processes->addresses().size(); }
};

Status check_cluster(const ClusterOptions& options);
// Starts the local workers, and dials nobody yet.
Result<std::unique_ptr<Cluster>> open_cluster(const RuntimeOptions& options,
                                              const std::filesystem::path& keys, Network& network,
                                              const Services& services);

// Where a model on workers is.
struct ModelLocation {
  std::vector<PartInfo> parts;
  // Of the workers that it was last placed on.
  std::string device;
  std::string instruction_set;
};

// If it waits until the model is placed, the deadline or a `cancel` of its run ends it.
struct LocationRequest final : Reply<ModelLocation> {
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
};
using AskPartsMessage =
    TypedMessage<wire::Message::ASK_PARTS, &wire::Message::Builder::setAskParts, LocationRequest>;

}  // namespace cuelight
