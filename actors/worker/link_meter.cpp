#include "cuelight/actors/worker/link_meter.h"

namespace cuelight {
namespace {

constexpr size_t kEmptyPings = 15;
constexpr size_t kFullPings = 4;                    // TCP's window opens during the first.
constexpr int64_t kPingBytes = int64_t{512} << 10;  // About a share of one layer's tensor.

// For a core to see that another has written: a few transfers of a cache line. It is not measured, as that
// would need a core at each end to spin.
constexpr std::chrono::microseconds kRingLatency{1};

}  // namespace

LinkMeter::LinkMeter(Network& network, const ActorRef& owner, const LinkMessage& question)
    : asker_(question.link) {
  const wire::LinkQuestion::Reader asked = question.message.getMeasureLink();
  link_ = Link(network.dial(from_wire(asked.getAddress()), owner));
  if (asked.getSharesMemory() && network.can_share_memory()) ring_request_ = RingRequest::make();
}

Result<bool> LinkMeter::handle(const LinkMessage& incoming) {
  if (incoming.message.isLinkUp()) {
    CUELIGHT_ASSIGN(block_, Tensor::allocate({DType::kUint8, {kPingBytes}}));
    std::ranges::fill(block_.mutable_values<uint8_t>(), 0);
    ping();
    return false;
  }
  if (!incoming.message.isPing()) return incoming.unexpected();
  round_trips_.emplace_back(std::chrono::steady_clock::now() - sent_);
  if (const auto request = std::move(ring_request_)) {
    if (const std::shared_ptr<SharedRing> ring = request->take(); ring) {
      answer(kRingLatency, ring->time_transfer(kPingBytes), true);
      return true;
    }
  }
  if (round_trips_.size() < kEmptyPings + kFullPings) {
    ping();
    return false;
  }
  const std::span empty = std::span(round_trips_).first(kEmptyPings);
  std::ranges::sort(empty);
  const Seconds full = std::ranges::min(std::span(round_trips_).last(kFullPings));
  // Both ends work on a ping at once. A shard sends and receives on the same cores, so it takes the round
  // trip.
  answer(empty[kEmptyPings / 2] / 2, std::max(full - empty.front(), full / 2), false);
  return true;
}

void LinkMeter::ping() {
  sent_ = std::chrono::steady_clock::now();
  const auto fill = [&](wire::Message::Builder out) {
    out.setPing();
    if (ring_request_) ring_request_->write(out.initRemote().initMemory());
  };
  link_.send(fill, round_trips_.size() < kEmptyPings ? std::vector<Tensor>() : std::vector{block_});
}

void LinkMeter::answer(Seconds latency, Seconds for_block, bool shares_memory) const {
  asker_.send(make_frame({}, [&](auto out) {
    auto cost = out.initLinkMeasured().initCost();
    cost.setLatencySeconds(latency.count());
    cost.setBytesPerSecond(kPingBytes / for_block.count());
    cost.setSharesMemory(shares_memory);
  }));
}

void LinkMeter::fail(const Error& why) const {
  asker_.send(make_frame({}, [&](auto out) { write_status(out.initLinkMeasured(), Failure(why)); }));
}

}  // namespace cuelight
