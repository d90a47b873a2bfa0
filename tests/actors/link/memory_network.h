#pragma once

#include <list>
#include <map>
#include <mutex>
#include <set>

#include "cuelight/actors/link/network.h"
#include "cuelight/actors/system/services.h"

namespace cuelight::test {

// Links between the actors of one system, so that one seeded scheduler orders all the messages of a cluster.
class MemoryNetwork final : public Network {
 public:
  // Like real ones, threaded links go on while the thread that sent to them is blocked.
  MemoryNetwork(ActorSystem& actors, bool is_threaded) : actors_(actors), is_threaded_(is_threaded) {}

  ActorRef dial(const std::string& address, const ActorRef& owner) override {
    const std::lock_guard lock(mutex_);
    const auto listener = listeners_.find(address);
    const auto wire = std::make_shared<Wire>();
    wire->address = address;
    wire->congestion = congestion_;
    wire->owners = {owner, listener == listeners_.end() ? ActorRef() : listener->second};
    const bool is_answered = wire->owners[1] && !dead_.contains(address) &&
                             !(hidden_from_workers_.contains(address) && is_worker(owner)) &&
                             !(listeners_.contains(mute_) && listeners_.at(mute_) == owner);
    for (size_t side = 0; side < (is_answered ? 2 : 1); ++side) {
      auto end = std::make_unique<End>(wire, side);
      wire->ends[side] =
          is_threaded_ ? actors_.spawn_on_own_thread(std::move(end)) : actors_.spawn(std::move(end));
    }
    for (const ActorRef& end : wire->ends) {
      if (end)
        end.send(is_answered ? make_frame({}, [](auto out) { out.setLinkUp("peer:1"); }) : down("refused"));
    }
    std::erase_if(wires_, [](const auto& other) { return other.expired(); });
    wires_.push_back(wire);
    return wire->ends[0];
  }

  Result<std::unique_ptr<Listener>> listen(const std::string& address, const ActorRef& owner) override {
    const std::lock_guard lock(mutex_);
    listeners_[address] = owner;
    return std::make_unique<Listening>(*this, address);
  }

  // All its links break, with what was on them, and it answers no dial until it is revived.
  void kill(const std::string& address) {
    const std::lock_guard lock(mutex_);
    dead_.insert(address);
    for (const auto& known : wires_) {
      const std::shared_ptr<Wire> wire = known.lock();
      if (!wire || !std::ranges::count(wire->owners, listeners_.at(address))) continue;
      wire->is_broken = true;
      for (const ActorRef& end : wire->ends) {
        if (end) end.send(down("it was killed"));
      }
    }
  }

  void revive(const std::string& address) {
    const std::lock_guard lock(mutex_);
    dead_.erase(address);
  }

  void hide_from_workers(const std::string& address) {
    const std::lock_guard lock(mutex_);
    hidden_from_workers_.insert(address);
  }

  // Its own dials fail.
  void mute(const std::string& address) {
    const std::lock_guard lock(mutex_);
    mute_ = address;
  }

  // Gets the address that the link was dialled at.
  using Selection = std::function<bool(const std::string&, wire::Message::Reader)>;
  // From now on, these frames stay on their links until they are withdrawn, if they have tensors.
  void congest(Selection selection) {
    const std::lock_guard lock(congestion_->mutex);
    congestion_->applies = std::move(selection);
  }

  // How many frames have got stuck, and how many of those are still held.
  std::pair<size_t, size_t> stuck_frames() const {
    const std::lock_guard lock(congestion_->mutex);
    const auto is_held = [](const auto& payload) { return !payload.expired(); };
    return {congestion_->payloads.size(), std::ranges::count_if(congestion_->payloads, is_held)};
  }

 private:
  struct Congestion {
    std::mutex mutex;
    Selection applies;
    std::vector<std::weak_ptr<Payload>> payloads;
  };

  struct Wire {
    std::string address;
    std::shared_ptr<Congestion> congestion;
    std::array<ActorRef, 2> owners;
    std::array<ActorRef, 2> ends;
    std::atomic<bool> is_broken = false;
  };

  class End final : public Actor {
   public:
    End(std::shared_ptr<Wire> wire, size_t side) : wire_(std::move(wire)), side_(side) {}

    void receive(const Frame& frame) override {
      FrameReader reader(frame);
      const wire::Message::Reader message = reader.message();
      const ActorRef& other = wire_->ends[1 - side_];
      if (message.isSetGrace()) return;
      if (message.isWithdraw()) {
        std::erase_if(stuck_, [&](const auto& payload) { return payload->tag == message.getWithdraw(); });
      } else if (sender() != other && is_stuck(frame)) {
        stuck_.push_back(payload_of(frame));
      } else if (message.isCloseLink()) {
        if (other) send(other, down("it closed the link"));
      } else if (message.isLinkDown() || message.isLinkUp()) {
        send(wire_->owners[side_], frame);
      } else if (other && !wire_->is_broken) {
        send(sender() == other ? wire_->owners[side_] : other, frame);
      }
      if (message.isCloseLink() || message.isLinkDown()) quit();
    }

   private:
    bool is_stuck(const Frame& frame) const {
      const std::shared_ptr<Payload> payload = payload_of(frame);
      Congestion& congestion = *wire_->congestion;
      const std::lock_guard lock(congestion.mutex);
      if (!payload || payload->tensors.empty() || !congestion.applies ||
          !congestion.applies(wire_->address, FrameReader(frame).message()))
        return false;
      congestion.payloads.push_back(payload);
      return true;
    }

    std::shared_ptr<Wire> wire_;
    size_t side_;
    std::vector<std::shared_ptr<Payload>> stuck_;
  };

  class Listening final : public Listener {
   public:
    Listening(MemoryNetwork& network, std::string address)
        : network_(network), address_(std::move(address)) {}
    ~Listening() override {
      const std::lock_guard lock(network_.mutex_);
      network_.listeners_.erase(address_);
    }
    std::string address() const override { return address_; }

   private:
    MemoryNetwork& network_;
    std::string address_;
  };

  static Frame down(const char* why) {
    return make_frame({}, [&](auto out) { write_status(out.initLinkDown(), unavailable("{}", why)); });
  }

  bool is_worker(const ActorRef& actor) const {
    return std::ranges::any_of(listeners_, [&](const auto& entry) { return entry.second == actor; });
  }

  ActorSystem& actors_;
  bool is_threaded_;
  std::mutex mutex_;
  std::map<std::string, ActorRef> listeners_;
  std::string mute_;
  std::shared_ptr<Congestion> congestion_ = std::make_shared<Congestion>();
  std::set<std::string> dead_;
  std::set<std::string> hidden_from_workers_;
  std::list<std::weak_ptr<Wire>> wires_;
};

}  // namespace cuelight::test
