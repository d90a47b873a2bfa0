#include "cuelight/actors/worker/shard_peers.h"

#include <cstring>

#include "cuelight/actors/system/message_log.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/devices/signal.h"
#include "cuelight/runtime/stages/slices.h"

namespace cuelight {
namespace {

constexpr uint64_t kWeightPass = 0;
// Where another launch could use the cores. Most waits of shards that are in step are shorter.
constexpr std::chrono::microseconds kSpinWhileCoresAreWanted{200};

template <class Fill>
Frame attempt_frame(uint64_t attempt, bool gathers_each_step, Fill fill) {
  return make_frame({}, [&](wire::Message::Builder out) {
    fill(out);
    out.initRemote().setAttempt(attempt);
    out.getRemote().setGathersEachStep(gathers_each_step);
  });
}

// The thread that sends is in the middle of a launch, and may go on to wait for what this brings about.
void send_from_launch(const ActorRef& link, const Frame& frame) {
  without_lending([&] { link.send(frame); });
}

}  // namespace

class ShardPeers::Run final : public ShardRun {
 public:
  Run(std::shared_ptr<ShardPeers> all, uint64_t attempt, Mailbox& mailbox)
      : all_(std::move(all)), attempt_(attempt), mailbox_(mailbox) {}

  ~Run() override {
    const std::lock_guard lock(all_->mutex_);
    all_->mailboxes_.erase(attempt_);
  }

  void begin_pass(RunId id) override {
    request_ = id;
    ++pass_;
  }

  Status send(const SendForm& form, std::span<const std::byte> share) override {
    const ShareId id{pass_, form.exchange.number, all_->own_};
    const uint64_t digest = form.exchange.digest;
    std::optional<Tensor> copy;
    for (const uint32_t receiver : form.receivers) {
      const Peer& peer = all_->peers_[receiver];
      if (peer.outgoing && peer.outgoing->write({attempt_, id.pass, id.exchange, digest}, share)) {
        if (peer.outgoing->take_wake_request())
          send_from_launch(peer.link, all_->share_frame(attempt_, id, digest, nullptr));
        continue;
      }
      if (!copy) {
        CUELIGHT_ASSIGN(copy, Tensor::copy_of({DType::kUint8, {std::ssize(share)}}, share));
      }
      const auto payload = std::make_shared<Payload>(std::vector{*copy}, attempt_);
      send_from_launch(peer.link, all_->share_frame(attempt_, id, digest, payload));
    }
    return {};
  }

  bool await(const ReceiveForm& form) override {
    awaited_ = &form.exchange;
    std::optional<uint64_t> seen;
    const auto has_come = [&] {
      const Peer& peer = all_->peers_[missing_];
      if (seen == all_->changes_ && !(peer.incoming && peer.incoming->has_unread())) return false;
      const std::lock_guard lock(all_->mutex_);
      seen = all_->changes_;
      return is_ready();
    };
    if (has_come()) return true;
    // Under the seeded scheduler nothing else happens meanwhile.
    if (all_->services_.seams.seed) return false;
    const auto gives_way = std::chrono::steady_clock::now() + kSpinWhileCoresAreWanted;
    bool is_there = false;
    const auto is_over = [&] {
      return (is_there = has_come()) || (are_cores_wanted && std::chrono::steady_clock::now() > gives_way);
    };
    all_->peers_[missing_].incoming ? Signal::spin(is_over) : all_->services_.scheduler.spin(is_over);
    return is_there;
  }

  bool call_on_arrival(std::function<void()> wake) override {
    const std::lock_guard lock(all_->mutex_);
    // Asking comes first, or a share could slip in between.
    for (const Peer& peer : all_->peers_) {
      if (peer.incoming) peer.incoming->ask_to_be_woken();
    }
    if (is_ready()) return false;
    mailbox_.wake = std::move(wake);
    return true;
  }

  std::string awaited_worker() const override { return "worker " + all_->peers_[missing_].address; }

  Status receive(const ReceiveForm& form, std::byte* whole) override {
    const DividedRows& divided = form.exchange.divided;
    for (uint32_t sender = 0; sender < all_->peers_.size(); ++sender) {
      const int64_t width = divided.width_of(sender);
      if (sender == all_->own_ || width == 0) continue;
      const ShareId id{pass_, form.exchange.number, sender};
      std::unique_lock lock(all_->mutex_);
      CUELIGHT_ASSIGN(const Share share, take(id));
      lock.unlock();
      if (share.digest != form.exchange.digest || std::ssize(share.tensor.bytes()) != divided.rows * width) {
        return failure(ErrorKind::kInternal,
                       "worker {} has compiled the model differently; give all the same build",
                       all_->peers_[sender].address);
      }
      for (int64_t row = 0; row < divided.rows; ++row)
        std::memcpy(whole + row * divided.row_bytes() + divided.bounds[sender],
                    share.tensor.data() + row * width, width);
      if (is_recorded)
        all_->services_.messages.note(request_, "worker",
                                      all_->share_frame(attempt_, id, share.digest, nullptr));
    }
    return {};
  }

  Result<Tensor> whole_weight(ValueId weight, const std::stop_token& cancel) override {
    const Value& value = all_->graph_->values[weight];
    if (value.constant->type() == value.whole_type()) return *value.constant;
    for (const Peer& peer : all_->peers_) {
      if (!peer.link) continue;
      send_from_launch(
          peer.link, attempt_frame(attempt_, false, [&](auto out) { out.setFetchWeight(index_of(weight)); }));
    }
    std::vector<Tensor> shares(all_->peers_.size(), *value.constant);
    for (uint32_t sender = 0; sender < shares.size(); ++sender) {
      if (sender == all_->own_) continue;
      const ShareId id{kWeightPass, index_of(weight), sender};
      std::unique_lock lock(all_->mutex_);
      ++all_->weight_waits_;
      const bool has_come = all_->changed_.wait(lock, cancel, [&] { return mailbox_.shares.contains(id); });
      --all_->weight_waits_;
      if (!has_come) return failure(ErrorKind::kCancelled, "the run was cancelled");
      shares[sender] = take(id)->tensor;
    }
    CUELIGHT_ASSIGN(Tensor whole, concatenate(shares, value.share->axis, "share", check_stop));
    if (whole.type() != value.whole_type())
      return invalid("the shares of a weight make {}", to_string(whole.type()));
    return whole;
  }

 private:
  // These two with the mutex held.
  bool is_ready() {
    all_->read_rings();
    for (missing_ = 0; missing_ < all_->peers_.size(); ++missing_) {
      if (missing_ == all_->own_ || awaited_->divided.width_of(missing_) == 0) continue;
      if (!mailbox_.shares.contains({pass_, awaited_->number, missing_}) &&
          !mailbox_.failed.contains(missing_))
        return false;
    }
    missing_ = 0;
    return true;
  }

  Result<Share> take(const ShareId& id) {
    auto entry = mailbox_.shares.extract(id);
    if (!entry) return Failure(mailbox_.failed.at(id.sender));
    return std::move(entry.mapped());
  }

  std::shared_ptr<ShardPeers> all_;
  uint64_t attempt_;
  Mailbox& mailbox_;
  RunId request_{};
  uint64_t pass_ = kWeightPass;
  const Exchange* awaited_ = nullptr;
  uint32_t missing_ = 0;  // The first shard whose share of that has not come.
};

std::shared_ptr<ShardRun> ShardPeers::open(uint64_t attempt) {
  const std::lock_guard lock(mutex_);
  return std::make_shared<Run>(shared_from_this(), attempt, mailboxes_[attempt]);
}

void ShardPeers::announce(uint64_t attempt, bool gathers_each_step) const {
  if (own_ > 0)
    peers_[0].link.send(attempt_frame(attempt, gathers_each_step, [&](auto out) { out.setNotify(own_); }));
}

void ShardPeers::pass_lease(uint64_t attempt, bool gathers_each_step) const {
  if (own_ + 1 < peers_.size())
    peers_[own_ + 1].link.send(attempt_frame(attempt, gathers_each_step, [](auto out) { out.initLeased(); }));
}

void ShardPeers::abort(uint64_t attempt) const {
  for (const Peer& peer : peers_) {
    if (peer.link) peer.link.send(attempt_frame(attempt, false, [](auto out) { out.setAbort(); }));
  }
}

Error ShardPeers::ended_on(uint32_t shard) const {
  return {ErrorKind::kCancelled, fmt::format("the run has failed on worker {}", peers_[shard].address)};
}

Frame ShardPeers::share_frame(uint64_t attempt, const ShareId& id, uint64_t digest,
                              std::shared_ptr<Payload> payload) const {
  const auto fill = [&](wire::Message::Builder out) {
    out.setNotify(id.sender);
    out.initRemote().setAttempt(attempt);
    auto share = out.getRemote().initShare();
    share.setPass(id.pass);
    share.setExchange(id.exchange);
    share.setDigest(digest);
  };
  return payload_frame(fill, std::move(payload));
}

Status ShardPeers::answer_fetch(uint32_t asker, const LinkMessage& incoming) const {
  const ValueId weight{incoming.message.getFetchWeight()};
  if (!graph_->values.has(weight) || !graph_->values[weight].share) return incoming.unexpected();
  const uint64_t attempt = incoming.message.getRemote().getAttempt();
  const auto payload = std::make_shared<Payload>(std::vector{*graph_->values[weight].constant}, attempt);
  peers_[asker].link.send(share_frame(attempt, {kWeightPass, index_of(weight), own_}, 0, payload));
  return {};
}

Status ShardPeers::handle(uint32_t sender, const LinkMessage& incoming, WaitingTensors& waiting) {
  const wire::Message::Reader message = incoming.message;
  if (sender >= peers_.size() || sender == own_) return incoming.unexpected();
  if (message.isFetchWeight()) return answer_fetch(sender, incoming);
  if (!message.isNotify() && !message.isAbort()) return incoming.unexpected();

  std::optional<Result<Tensor>> arrived;
  if (message.isAbort()) arrived = Failure(ended_on(sender));
  if (!incoming.payload().empty()) arrived = waiting.admit(incoming.payload().front());
  if (const auto payload = payload_of(incoming.frame); payload && payload->dropped_bytes > 0)
    arrived = unavailable("a share of {} bytes is past the memory cap", payload->dropped_bytes);
  const wire::Share::Reader share = message.getRemote().getShare();
  const ShareId id{share.getPass(), share.getExchange(), sender};

  std::vector<std::function<void()>> wakes;
  {
    const std::lock_guard lock(mutex_);
    // Every shard has opened an attempt before any begins it, so one that is not here has ended.
    if (const auto found = mailboxes_.find(message.getRemote().getAttempt());
        found != mailboxes_.end() && arrived) {
      if (*arrived) found->second.shares[id] = {share.getDigest(), std::move(**arrived)};
      if (!*arrived) found->second.failed.emplace(sender, arrived->error());
    }
    ++changes_;
    for (auto& [attempt, mailbox] : mailboxes_) {
      if (mailbox.wake) wakes.push_back(std::exchange(mailbox.wake, nullptr));
    }
  }
  changed_.notify_all();
  for (const std::function<void()>& wake : wakes) wake();
  return {};
}

void ShardPeers::read_rings() {
  for (uint32_t sender = 0; sender < peers_.size(); ++sender) {
    const std::shared_ptr<SharedRing>& ring = peers_[sender].incoming;
    while (std::optional<SharedRing::Block> block = ring ? ring->read() : std::nullopt) {
      const auto [attempt, pass, exchange, digest] = block->label;
      ++changes_;  // It may be for another run, which is polling too.
      if (const auto found = mailboxes_.find(attempt); found != mailboxes_.end())
        found->second.shares[{pass, exchange, sender}] = {digest, std::move(block->bytes)};
    }
  }
}

}  // namespace cuelight
