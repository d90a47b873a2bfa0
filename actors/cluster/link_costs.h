#pragma once

#include "cuelight/actors/options.h"
#include "cuelight/devices/device.h"
#include "cuelight/messages/protocol.h"
#include "cuelight/runtime/compiler/shards/shard_model.h"

namespace cuelight {

Status check_shard_options(const ShardOptions& options);

// What a model's shards are chosen by: the worst of the links that the workers have measured.
class LinkCosts {
 public:
  LinkCosts(const ShardOptions& options, const Device& device);

  bool are_measured() const { return !options_.assumed_link; }
  // For a worker, about its link to that one.
  Frame question(const std::string& address) const;
  // Fails if the worker could not reach the other.
  Status take(wire::Message::Reader answer);
  const ShardSetting& setting() const { return setting_; }

 private:
  ShardOptions options_;
  ShardSetting setting_;
};

}  // namespace cuelight
