#include "cuelight/actors/cluster/deployment.h"

#include <set>

#include "cuelight/actors/link/digest.h"
#include "cuelight/actors/link/model_interface.h"
#include "cuelight/actors/link/shard_wire.h"
#include "cuelight/runtime/compiler/parts/extract.h"

namespace cuelight {
namespace {

// A worker hashes and stores one batch while the next ones come, and holds no more than these in memory.
constexpr size_t kWeightBatchBytes = size_t{8} << 20;
constexpr size_t kWeightBatchesUnderWay = 3;
// So that closing a link withdraws them. No attempt has this number.
constexpr uint64_t kDeploymentTag = ~uint64_t{0};

std::chrono::nanoseconds own_clock() { return std::chrono::steady_clock::now().time_since_epoch(); }

// By receiving part, with the caller last. The next part, or each other shard, is among them in any case.
std::map<uint32_t, std::vector<Crossing>> crossings_from(const Partition& partition, uint32_t part) {
  std::map<uint32_t, std::vector<Crossing>> by_receiver;
  if (part + 1 < partition.parts.size()) by_receiver[part + 1];
  for (uint32_t shard = 0; partition.is_sharded() && shard < partition.parts.size(); ++shard) {
    if (shard != part) by_receiver[shard];
  }
  for (const Crossing& crossing : partition.crossings) {
    if (crossing.from.part == part) by_receiver[crossing.to.part].push_back(crossing);
  }
  return by_receiver;
}

void write_edges(capnp::List<wire::Part::Edge>::Builder out, std::span<const Crossing> crossings) {
  for (unsigned index = 0; index < out.size(); ++index) {
    out[index].setOutput(crossings[index].from.port);
    out[index].setPort(crossings[index].to.port);
  }
}

Loss out_of_reach(const PartLink& lost, const PartLink& reporter, const Error& why) {
  return {lost.worker,
          unavailable("worker {} cannot reach it: {}", reporter.offer.host.name, why.message).value(),
          reporter.worker};
}

}  // namespace

size_t find_link(std::span<const PartLink> links, const ActorRef& link) {
  return std::ranges::find_if(links,
                              [&](const PartLink& part_link) { return part_link.link.actor() == link; }) -
         links.begin();
}

Result<Loss> read_part_failure(const LinkMessage& incoming, std::span<const PartLink> links, size_t sender) {
  const auto failed = incoming.message.getPartFailed();
  const Status status = read_status(failed);
  if (status || failed.getBlamed() >= links.size()) return incoming.unexpected();
  if (failed.getBlamed() == sender) return Loss{links[sender].worker, status.error()};
  return out_of_reach(links[failed.getBlamed()], links[sender], status.error());
}

Deployment::Deployment(Setting setting, std::span<const size_t> workers, uint64_t token)
    : setting_(std::move(setting)) {
  for (const size_t worker : workers) {
    Link link(setting_.cluster.network.dial(setting_.cluster.workers[worker], setting_.actor.self()));
    link.send([&](auto out) { out.setHello(token); });
    links_.push_back({worker, std::move(link)});
  }
}

bool Deployment::has_worker(size_t worker) const {
  return std::ranges::count(links_, worker, &PartLink::worker) > 0;
}

Status Deployment::handle(const LinkMessage& incoming) {
  const size_t index = find_link(links_, incoming.link);
  const wire::Message::Reader message = incoming.message;
  if (message.isLinkUp()) {
    links_[index].clock_offset = own_clock();  // The `hello` leaves now.
    return {};
  }
  if (phase_ == Phase::kDialling) return handle_offer(index, incoming);
  if (message.isDraining()) return unavailable("it is draining");
  if (message.isModelKept()) {  // The name has changed hands again, so it must be opened anew.
    phase_ = Phase::kFailed;
    return {};
  }
  if (phase_ == Phase::kOpening) return handle_opened(incoming);
  if (setting_.model.purpose == ModelToPlace::Purpose::kConnect) return incoming.unexpected();
  if (phase_ == Phase::kMeasuring) return handle_link_cost(index, incoming);
  if (phase_ == Phase::kCutting) return incoming.unexpected();
  switch (message.which()) {
    case wire::Message::WANT_WEIGHTS:
      for (const uint32_t weight : message.getWantWeights()) {
        if (weight >= uploads_[index].digests.size()) return incoming.unexpected();
        uploads_[index].wanted.push_back(weight);
      }
      send_weights(index);
      return {};
    case wire::Message::WEIGHTS_TAKEN:
      if (uploads_[index].batches_under_way-- == 0) return incoming.unexpected();
      send_weights(index);
      return {};
    case wire::Message::PART_STAGED:
      partition_->parts[index].plan.release_weight_pages();
      return count_answer(Phase::kStaging, Phase::kStaged, incoming);
    case wire::Message::PART_LOADED:
      return count_answer(Phase::kLoading, Phase::kLoaded, incoming);
    case wire::Message::PART_FAILED: {
      CUELIGHT_ASSIGN(Loss loss, read_part_failure(incoming, links_, index));
      losses_.push_back(std::move(loss));
      phase_ = Phase::kFailed;
      return {};
    }
    default:
      return incoming.unexpected();
  }
}

void Deployment::handle_link_loss(const ActorRef& link, const Error& why) {
  const size_t index = find_link(links_, link);
  losses_.push_back({links_[index].worker, why});
  if (phase_ != Phase::kDialling) {
    phase_ = Phase::kFailed;
    return;
  }
  links_.erase(links_.begin() + static_cast<ptrdiff_t>(index));
  go_on_once_all_have_answered();
}

Status Deployment::handle_offer(size_t index, const LinkMessage& incoming) {
  PartLink& answered = links_[index];
  CUELIGHT_ASSIGN(Offer offer, read_offer(incoming.message, setting_.cluster.workers[answered.worker]));
  if (offer.epoch == 0 || answered.offer.epoch != 0) return incoming.unexpected();
  for (const PartLink& other : links_) {
    if (other.offer.epoch == offer.epoch) return same_worker(other.offer);
  }
  answered.clock_offset += (own_clock() - answered.clock_offset) / 2 - offer.clock;
  answered.offer = std::move(offer);
  go_on_once_all_have_answered();
  return {};
}

void Deployment::go_on_once_all_have_answered() {
  if (std::ranges::any_of(links_, [](const PartLink& part_link) { return part_link.offer.epoch == 0; }))
    return;
  phase_ = links_.empty() ? Phase::kFailed : Phase::kMeasuring;
  if (links_.empty()) return;
  if (setting_.model.purpose == ModelToPlace::Purpose::kConnect) {
    phase_ = Phase::kOpening;
    return links_.front().link.actor().send(
        open_model_frame(setting_.model.file_stem, setting_.cluster.client));
  }
  placer_.sort(links_, [](const PartLink& part_link) { return part_link.offer.epoch; });
  if (links_.size() == 1 || !placer_.measures_links()) return cut();
  for (size_t next = 1; next < links_.size(); ++next)
    links_[next - 1].link.actor().send(placer_.question(links_[next].offer.host.name));
}

Status Deployment::handle_link_cost(size_t index, const LinkMessage& incoming) {
  if (!incoming.message.isLinkMeasured() || index + 1 == links_.size()) return incoming.unexpected();
  if (const Status measured = placer_.take(incoming.message); !measured) {
    losses_.push_back(out_of_reach(links_[index + 1], links_[index], measured.error()));
    phase_ = Phase::kFailed;
  } else if (++answers_ + 1 == links_.size()) {
    cut();
  }
  return {};
}

Status Deployment::handle_opened(const LinkMessage& incoming) {
  if (!incoming.message.isModelOpened()) return incoming.unexpected();
  const Host& host = links_.front().offer.host;
  Result<ModelInterface> opened = ModelInterface::read(incoming.message, incoming.frame);
  if (const Status same = opened ? check_same_ports(*setting_.model.plan, opened->plan) : Status(); !same)
    opened = within("the model of that name has been replaced, so connect again", same.error());
  if (!opened) {
    placement_error_ = within("worker " + host.name, opened.error()).value();
    phase_ = Phase::kFailed;
    return {};
  }
  Partition whole = unsplit(*setting_.model.plan);
  whole.parts.front().info = {.worker = host.name,
                              .nodes = opened->nodes,
                              .weight_bytes = opened->weight_bytes,
                              .room_bytes = host.room_bytes,
                              .share = 1,
                              .device = host.device};
  partition_ = std::make_shared<Partition>(std::move(whole));
  phase_ = Phase::kStaged;
  return {};
}

void Deployment::cut() {
  phase_ = Phase::kCutting;
  answers_ = 0;
  std::vector<Host> hosts;
  for (const PartLink& part_link : links_) hosts.push_back(part_link.offer.host);
  const auto kept = setting_.model.purpose == ModelToPlace::Purpose::kKeep ? setting_.model.plan : nullptr;
  setting_.actor.background_task(
      alive_,
      [placer = placer_, hosts, kept, digests = setting_.digests]() -> Result<Packed> {
        CUELIGHT_ASSIGN(Partition cut, placer.place(hosts));
        if (!kept) return pack(std::move(cut), *digests);
        Partition whole = unsplit(*kept);
        whole.parts.front().info = std::move(cut.parts.front().info);
        return pack(std::move(whole), *digests);
      },
      [this](Result<Packed> packed) {
        if (packed) return stage(std::move(*packed));
        placement_error_ = packed.error();
        phase_ = Phase::kFailed;
      });
}

Result<Deployment::Packed> Deployment::pack(Partition cut, Digests& digests) {
  for (Part& part : cut.parts) {
    if (part.plan.options.shard) CUELIGHT_TRY(keep_own_weights(part.plan));
  }
  Packed packed{std::make_shared<Partition>(std::move(cut))};
  // Shares do not outlive this placement, so a later one may have others at the same addresses.
  Digests of_shares;
  for (const Part& part : packed.partition->parts) {
    PartUpload& upload = packed.uploads.emplace_back();
    CUELIGHT_ASSIGN(upload.skeleton, encode_skeleton(part.plan));
    for (const Tensor& weight : upload.skeleton.weights) {
      CUELIGHT_TRY(check_stop());
      std::string& digest =
          (part.plan.options.shard ? of_shares : digests)[{weight.data(), weight.bytes().size()}];
      if (digest.empty()) {
        CUELIGHT_ASSIGN(digest, digest_of_weight(weight.bytes()));
      }
      upload.digests.push_back(digest);
    }
  }
  return packed;
}

void Deployment::stage(Packed packed) {
  partition_ = std::move(packed.partition);
  uploads_ = std::move(packed.uploads);
  std::vector<PartLink> offered = std::exchange(links_, {});
  for (const Part& part : partition_->parts) links_.push_back(std::move(offered[part.host]));
  phase_ = Phase::kStaging;
  for (uint32_t part = 0; part < links_.size(); ++part) {
    links_[part].link.send_tagged(kDeploymentTag, [&](auto out) { write_part(out.initStagePart(), part); },
                                  {uploads_[part].skeleton.message});
  }
}

void Deployment::write_part(wire::Part::Builder out, uint32_t part) const {
  out.setName(to_wire(setting_.model.file_stem));
  out.setIndex(part);
  out.setCount(links_.size());
  out.setClient(setting_.cluster.client);
  out.setModel(setting_.model.id);
  if (const auto& pool = setting_.model.pool) {
    out.initPool().setId(pool->id);
    out.getPool().setStreams(pool->limits.streams);
    out.getPool().setEvents(pool->limits.events);
  }
  const std::vector<std::string>& digests = uploads_[part].digests;
  auto listed = out.initDigests(digests.size());
  for (unsigned index = 0; index < listed.size(); ++index)
    listed.set(index, to_wire(digests[index]).asBytes());

  std::set<uint32_t> senders;
  if (part > 0) senders.insert(part - 1);
  for (const auto& [from, to] : partition_->crossings) {
    if (to.part == part && from.part != Terminal::kCaller) senders.insert(from.part);
  }
  out.setAwaited(partition_->is_sharded() ? 0 : senders.size());
  if (partition_->is_sharded()) {
    write_shares(out.initShard(), *partition_->parts[part].plan.graph);
    out.getShard().setSharesMemory(setting_.model.shard.shares_memory);
  }

  auto by_receiver = crossings_from(*partition_, part);
  if (const auto results = by_receiver.extract(Terminal::kCaller))
    write_edges(out.initResults(results.mapped().size()), results.mapped());
  auto routes = out.initRoutes(by_receiver.size());
  for (unsigned index = 0; const auto& [receiver, crossings] : by_receiver) {
    const Offer& offer = links_[receiver].offer;
    auto route = routes[index++];
    route.setPart(receiver);
    route.setAddress(to_wire(offer.host.name));
    route.setEpoch(offer.epoch);
    route.setPartId(offer.part_id);
    write_edges(route.initEdges(crossings.size()), crossings);
  }
}

void Deployment::send_weights(size_t part) {
  PartUpload& upload = uploads_[part];
  for (; !upload.wanted.empty() && upload.batches_under_way < kWeightBatchesUnderWay;
       ++upload.batches_under_way) {
    std::vector<uint32_t> places;
    std::vector<Tensor> batch;
    for (size_t bytes = 0; !upload.wanted.empty() && bytes < kWeightBatchBytes; upload.wanted.pop_front()) {
      places.push_back(upload.wanted.front());
      bytes += batch.emplace_back(upload.skeleton.weights[places.back()]).bytes().size() + kTensorAlignment;
    }
    links_[part].link.send_tagged(
        kDeploymentTag,
        [&](auto out) {
          out.setWeights({places.data(), places.size()});
        },
        std::move(batch));
  }
}

Status Deployment::count_answer(Phase during, Phase after, const LinkMessage& incoming) {
  if (phase_ != during) return incoming.unexpected();
  if (++answers_ == links_.size()) phase_ = after;
  return {};
}

void Deployment::load() {
  phase_ = setting_.model.purpose == ModelToPlace::Purpose::kConnect ? Phase::kLoaded : Phase::kLoading;
  if (phase_ == Phase::kLoaded) return;
  answers_ = 0;
  for (const PartLink& part_link : links_) part_link.link.send([](auto out) { out.setLoadPart(); });
}

}  // namespace cuelight
