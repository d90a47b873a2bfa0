#include "cuelight/actors/cluster/deployment.h"

#include <set>

#include "cuelight/actors/link/digest.h"

namespace cuelight {
namespace {

// A worker hashes and stores one batch while the next ones come, and holds no more than these in memory.
constexpr size_t kWeightBatchBytes = size_t{8} << 20;
constexpr size_t kWeightBatchesUnderWay = 3;
// So that closing a link withdraws them. No attempt has this number.
constexpr uint64_t kPlacingTag = ~uint64_t{0};

std::chrono::nanoseconds own_clock() { return std::chrono::steady_clock::now().time_since_epoch(); }

// By receiving part, with the caller last. The next part is among them even if no tensor goes there.
std::map<uint32_t, std::vector<Crossing>> crossings_from(const Partition& partition, uint32_t part) {
  std::map<uint32_t, std::vector<Crossing>> by_receiver;
  if (part + 1 < partition.parts.size()) by_receiver[part + 1];
  for (const Crossing& crossing : partition.crossings) {
    if (crossing.from.part == part) by_receiver[crossing.to.part].push_back(crossing);
  }
  return by_receiver;
}

void write_wires(capnp::List<wire::Part::Wire>::Builder out, std::span<const Crossing> crossings) {
  for (unsigned index = 0; index < out.size(); ++index) {
    out[index].setOutput(crossings[index].from.port);
    out[index].setPort(crossings[index].to.port);
  }
}

}  // namespace

size_t find_station(std::span<const PartLink> stations, const ActorRef& link) {
  return std::ranges::find_if(stations,
                              [&](const PartLink& station) { return station.link.actor() == link; }) -
         stations.begin();
}

Result<Loss> read_part_failure(const LinkMessage& letter, std::span<const PartLink> stations, size_t sender) {
  const auto failed = letter.message.getPartFailed();
  const Status status = read_status(failed);
  if (status || failed.getBlamed() >= stations.size()) return letter.unexpected();
  if (failed.getBlamed() == sender) return Loss{stations[sender].worker, status.error()};
  return Loss{
      stations[failed.getBlamed()].worker,
      unavailable("worker {} cannot reach it: {}", stations[sender].offer.host.name, status.error().message)
          .value(),
      stations[sender].worker};
}

Deployment::Deployment(Setting setting, std::span<const size_t> workers, uint64_t token)
    : setting_(std::move(setting)) {
  for (const size_t worker : workers) {
    Link link(setting_.cluster.network.dial(setting_.cluster.workers[worker], setting_.actor.self()));
    link.send([&](auto out) { out.setHello(token); });
    stations_.push_back({worker, std::move(link)});
  }
}

bool Deployment::has_worker(size_t worker) const {
  return std::ranges::count(stations_, worker, &PartLink::worker) > 0;
}

Status Deployment::take(const LinkMessage& letter) {
  const size_t station = find_station(stations_, letter.link);
  const wire::Message::Reader message = letter.message;
  if (message.isLinkUp()) {
    stations_[station].clock_offset = own_clock();  // The `hello` leaves now.
    return {};
  }
  if (phase_ == Phase::kDialling) return take_offer(station, letter);
  if (message.isDraining()) return unavailable("it is draining");
  if (phase_ == Phase::kCutting) return letter.unexpected();
  switch (message.which()) {
    case wire::Message::WANT_WEIGHTS:
      for (const uint32_t weight : message.getWantWeights()) {
        if (weight >= parcels_[station].digests.size()) return letter.unexpected();
        parcels_[station].wanted.push_back(weight);
      }
      send_weights(station);
      return {};
    case wire::Message::WEIGHTS_TAKEN:
      if (parcels_[station].batches_under_way-- == 0) return letter.unexpected();
      send_weights(station);
      return {};
    case wire::Message::PART_STAGED:
      setting_.model.plan->release_weight_pages();
      return count_answer(Phase::kStaging, Phase::kStaged, letter);
    case wire::Message::PART_LOADED:
      return count_answer(Phase::kLoading, Phase::kLoaded, letter);
    case wire::Message::PART_FAILED: {
      CUELIGHT_ASSIGN(Loss loss, read_part_failure(letter, stations_, station));
      losses_.push_back(std::move(loss));
      phase_ = Phase::kFailed;
      return {};
    }
    default:
      return letter.unexpected();
  }
}

void Deployment::lose(const ActorRef& link, const Error& why) {
  const size_t station = find_station(stations_, link);
  losses_.push_back({stations_[station].worker, why});
  if (phase_ != Phase::kDialling) {
    phase_ = Phase::kFailed;
    return;
  }
  stations_.erase(stations_.begin() + static_cast<ptrdiff_t>(station));
  cut_once_all_have_answered();
}

Status Deployment::take_offer(size_t station, const LinkMessage& letter) {
  PartLink& answered = stations_[station];
  CUELIGHT_ASSIGN(Offer offer, read_offer(letter.message, setting_.cluster.workers[answered.worker]));
  if (offer.epoch == 0 || answered.offer.epoch != 0) return letter.unexpected();
  for (const PartLink& other : stations_) {
    if (other.offer.epoch == offer.epoch) return same_worker(other.offer);
  }
  answered.clock_offset += (own_clock() - answered.clock_offset) / 2 - offer.clock;
  answered.offer = std::move(offer);
  cut_once_all_have_answered();
  return {};
}

void Deployment::cut_once_all_have_answered() {
  std::vector<Host> hosts;
  for (const PartLink& station : stations_) {
    if (station.offer.epoch == 0) return;
    hosts.push_back(station.offer.host);
  }
  phase_ = hosts.empty() ? Phase::kFailed : Phase::kCutting;
  if (hosts.empty()) return;
  setting_.actor.chore(
      alive_,
      [plan = setting_.model.plan, hosts, &target = setting_.target, digests = setting_.digests,
       placing = std::weak_ptr(alive_)] { return pack(*plan, hosts, target, *digests, placing); },
      [this](Result<Packed> packed) {
        if (packed) return stage(std::move(*packed));
        misfit_ = packed.error();
        phase_ = Phase::kFailed;
      });
}

Result<Deployment::Packed> Deployment::pack(const Plan& plan, std::span<const Host> hosts,
                                            const Target& target, Digests& digests,
                                            const std::weak_ptr<const void>& placing) {
  CUELIGHT_ASSIGN(Partition cut, partition(plan, hosts, target));
  Packed packed{std::make_shared<Partition>(std::move(cut))};
  for (const Part& part : packed.partition->parts) {
    Parcel& parcel = packed.parcels.emplace_back();
    CUELIGHT_ASSIGN(parcel.skeleton, encode_skeleton(part.plan));
    for (const Tensor& weight : parcel.skeleton.weights) {
      if (placing.expired()) return failure(ErrorKind::kCancelled, "the placing was given up");
      std::string& digest = digests[{weight.data(), weight.bytes().size()}];
      if (digest.empty()) {
        CUELIGHT_ASSIGN(digest, digest_of_weight(weight.bytes()));
      }
      parcel.digests.push_back(digest);
    }
  }
  return packed;
}

void Deployment::stage(Packed packed) {
  partition_ = std::move(packed.partition);
  parcels_ = std::move(packed.parcels);
  std::vector<PartLink> offered = std::exchange(stations_, {});
  for (const Part& part : partition_->parts) stations_.push_back(std::move(offered[part.host]));
  phase_ = Phase::kStaging;
  for (uint32_t part = 0; part < stations_.size(); ++part) {
    stations_[part].link.send_tagged(kPlacingTag, [&](auto out) { write_part(out.initStagePart(), part); },
                                     {parcels_[part].skeleton.message});
  }
}

void Deployment::write_part(wire::Part::Builder out, uint32_t part) const {
  out.setName(to_wire(setting_.model.file_stem));
  out.setIndex(part);
  out.setCount(stations_.size());
  out.setClient(setting_.cluster.client);
  if (const auto& pool = setting_.model.pool) {
    out.initPool().setId(pool->id);
    out.getPool().setStreams(pool->limits.streams);
    out.getPool().setEvents(pool->limits.events);
  }
  const std::vector<std::string>& digests = parcels_[part].digests;
  auto listed = out.initDigests(digests.size());
  for (unsigned index = 0; index < listed.size(); ++index)
    listed.set(index, to_wire(digests[index]).asBytes());

  std::set<uint32_t> senders;
  if (part > 0) senders.insert(part - 1);
  for (const auto& [from, to] : partition_->crossings) {
    if (to.part == part && from.part != Terminal::kCaller) senders.insert(from.part);
  }
  out.setAwaited(senders.size());

  auto by_receiver = crossings_from(*partition_, part);
  if (const auto results = by_receiver.extract(Terminal::kCaller))
    write_wires(out.initResults(results.mapped().size()), results.mapped());
  auto routes = out.initRoutes(by_receiver.size());
  for (unsigned index = 0; const auto& [receiver, crossings] : by_receiver) {
    const Offer& offer = stations_[receiver].offer;
    auto route = routes[index++];
    route.setPart(receiver);
    route.setAddress(to_wire(offer.host.name));
    route.setEpoch(offer.epoch);
    route.setBerth(offer.berth);
    write_wires(route.initWires(crossings.size()), crossings);
  }
}

void Deployment::send_weights(size_t part) {
  Parcel& parcel = parcels_[part];
  for (; !parcel.wanted.empty() && parcel.batches_under_way < kWeightBatchesUnderWay;
       ++parcel.batches_under_way) {
    std::vector<uint32_t> places;
    std::vector<Tensor> batch;
    for (size_t bytes = 0; !parcel.wanted.empty() && bytes < kWeightBatchBytes; parcel.wanted.pop_front()) {
      places.push_back(parcel.wanted.front());
      bytes += batch.emplace_back(parcel.skeleton.weights[places.back()]).bytes().size() + kTensorAlignment;
    }
    stations_[part].link.send_tagged(
        kPlacingTag,
        [&](auto out) {
          out.setWeights({places.data(), places.size()});
        },
        std::move(batch));
  }
}

Status Deployment::count_answer(Phase during, Phase after, const LinkMessage& letter) {
  if (phase_ != during) return letter.unexpected();
  if (++answers_ == stations_.size()) phase_ = after;
  return {};
}

void Deployment::load() {
  phase_ = Phase::kLoading;
  answers_ = 0;
  for (const PartLink& station : stations_) station.link.send([](auto out) { out.setLoadPart(); });
}

}  // namespace cuelight
