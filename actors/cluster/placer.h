#pragma once

#include "cuelight/actors/options.h"
#include "cuelight/devices/device.h"
#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/compiler/shards/shard_model.h"

namespace cuelight {

Status check_shard_options(const ShardOptions& options);

// Decides where a model goes, for a deployment or a preview. Shards are chosen by the worst of the links that
// the workers have measured.
class Placer {
 public:
  Placer(const Plan& plan, Spread spread, const ShardOptions& options, const Device& device);

  // Runs take their turns in the shards' order, which must therefore be the same for all clients.
  template <class Worker, class Epoch>
  void sort(std::vector<Worker>& workers, Epoch epoch_of) const {
    if (may_shard_) std::ranges::sort(workers, {}, epoch_of);
  }
  // Whether each worker is to be asked about its link to the next.
  bool measures_links() const { return may_shard_ && !options_.assumed_link; }
  // For a worker, about its link to that one.
  Frame question(const std::string& address) const;
  // Fails if the worker could not reach the other.
  Status take(wire::Message::Reader answer);
  // As partition().
  Result<Partition> place(std::span<const Host> hosts, const Signature* measured = nullptr) const;

 private:
  Plan plan_;
  const Target& target_;
  bool may_shard_;
  ShardOptions options_;
  ShardSetting setting_;
};

}  // namespace cuelight
