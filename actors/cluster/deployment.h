#pragma once

#include <deque>
#include <map>

#include "cuelight/actors/cluster/cluster_model.h"
#include "cuelight/actors/cluster/offer.h"
#include "cuelight/actors/cluster/placer.h"
#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/runtime/plan/plan_file.h"

namespace cuelight {

// A worker, by its place in the cluster, that can no longer serve.
struct Loss {
  size_t worker = 0;
  Error why;
  std::optional<size_t> reporter;  // The worker that could not reach it, if that is all.
};

// A link to a worker, for one part.
struct PartLink {
  size_t worker = 0;
  Link link;
  Offer offer;
  std::chrono::nanoseconds clock_offset{};  // Ours less the worker's.
};

// Parts that are loaded, with a link for each.
struct Placed {
  std::shared_ptr<const Partition> partition;
  std::vector<PartLink> links;
};

// links.size() if it is none of theirs.
size_t find_link(std::span<const PartLink> links, const ActorRef& link);

// The loss that a part's `partFailed` tells of.
Result<Loss> read_part_failure(const LinkMessage& incoming, std::span<const PartLink> links, size_t sender);

// The digests of a model's weights, each computed once. Only background tasks use it, one at a time.
using Digests = std::map<std::pair<const std::byte*, size_t>, std::string>;

// Puts a model on some workers: dials them, cuts it for those that answer, sends what their caches lack, and
// has them dial each other. Until load(), the parts that these replace can go on running. For a named
// model it has one worker, and only opens the model there.
class Deployment {
 public:
  enum class Phase : uint8_t {
    kDialling,
    kOpening,
    kMeasuring,
    kCutting,
    kStaging,
    kStaged,
    kLoading,
    kLoaded,
    kFailed
  };

  struct Setting {
    LinkedActor& actor;
    const Cluster& cluster;
    const ModelToPlace& model;
    const Device& device;
    std::shared_ptr<Digests> digests;
  };

  Deployment(Setting setting, std::span<const size_t> workers, uint64_t token);

  Phase phase() const { return phase_; }
  // Set if it failed through no worker's fault.
  const std::optional<Error>& placement_error() const { return placement_error_; }
  std::vector<Loss> take_losses() { return std::exchange(losses_, {}); }
  bool has_worker(size_t worker) const;

  bool owns(const ActorRef& link) const { return find_link(links_, link) < links_.size(); }
  Status handle(const LinkMessage& incoming);
  void handle_link_loss(const ActorRef& link, const Error& why);

  void load();
  Placed finish() && { return {std::move(partition_), std::move(links_)}; }

 private:
  // What a part's worker is sent.
  struct PartUpload {
    PlanSkeleton skeleton;
    std::vector<std::string> digests;
    std::deque<uint32_t> wanted;
    size_t batches_under_way = 0;
  };
  struct Packed {
    std::shared_ptr<const Partition> partition;
    std::vector<PartUpload> uploads;
  };

  static Result<Packed> pack(Partition cut, Digests& digests);
  Status handle_offer(size_t index, const LinkMessage& incoming);
  void go_on_once_all_have_answered();
  Status handle_link_cost(size_t index, const LinkMessage& incoming);
  Status handle_opened(const LinkMessage& incoming);
  void cut();
  void stage(Packed packed);
  void write_part(wire::Part::Builder out, uint32_t part) const;
  void send_weights(size_t part);
  Status count_answer(Phase during, Phase after, const LinkMessage& incoming);

  Setting setting_;
  std::shared_ptr<const void> alive_ = std::make_shared<int>();
  Phase phase_ = Phase::kDialling;
  Placer placer_{*setting_.model.plan, setting_.model.spread, setting_.model.shard, setting_.device};
  std::vector<PartLink> links_;  // From staging on, by part.
  std::shared_ptr<const Partition> partition_;
  std::vector<PartUpload> uploads_;
  size_t answers_ = 0;  // In this phase.
  std::vector<Loss> losses_;
  std::optional<Error> placement_error_;
};

}  // namespace cuelight
