#include "cuelight/actors/queues/link_ends.h"

#include <list>

#include "cuelight/actors/link/linked_actor.h"

namespace cuelight {
namespace {

void send_queue_end(const Link& link, const Status& how) {
  link.send([&](auto out) { write_status(out.initQueueEnded(), how); });
}

class PoppingEnd final : public LinkedActor {
 public:
  PoppingEnd(std::shared_ptr<QueueBuffer> buffer, const Services& services)
      : LinkedActor("queue", services), buffer_(std::move(buffer)) {}

 private:
  struct Peer {
    Link link;
    std::string address;
  };

  void handle_local(RunId, wire::Message::Reader message, const Frame&) override {
    if (message.isQueueChanged()) return;  // after_message() follows each message.
    if (!message.isQuit()) throw UnexpectedMessage();
    after_message();
    pending_peers_.clear();
    retire();
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (incoming.link == producer_.link.actor()) return take_from_producer(incoming);
    if (incoming.message.isLinkUp()) {
      pending_peers_.push_back({Link(incoming.link), from_wire(incoming.message.getLinkUp())});
      return {};
    }
    const auto peer =
        std::ranges::find(pending_peers_, incoming.link, [](const Peer& one) { return one.link.actor(); });
    if (peer == pending_peers_.end()) return {};  // Its link has been closed.
    if (!incoming.message.isOpenQueue()) return incoming.unexpected();
    if (producer_.address.empty()) {
      producer_ = std::move(*peer);
    } else {
      send_queue_end(peer->link, invalid("it takes one producer, and {} came first", producer_.address));
    }
    pending_peers_.erase(peer);
    return {};
  }

  Status take_from_producer(const LinkMessage& incoming) {
    if (incoming.message.isQueueEnded()) {
      CUELIGHT_TRY(read_status(incoming.message.getQueueEnded()));
      send_queue_end(std::exchange(producer_.link, {}), buffer_->end({}));
      return {};
    }
    if (!incoming.message.isQueueItem()) return incoming.unexpected();
    if (credit_ == 0) return invalid("it sent more items than the queue had room for");
    const Status made = read_status(incoming.message.getQueueItem());
    const std::span<const Tensor> payload = incoming.payload();
    if (payload.size() != (made ? 1 : 0)) return invalid("it sent an item of {} tensors", payload.size());
    --credit_;
    buffer_->push_with_credit(made ? Result<Tensor>(payload.front()) : Failure(made.error()));
    return {};
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override {
    std::erase_if(pending_peers_, [&](const Peer& peer) { return peer.link.actor() == link; });
    if (link != producer_.link.actor()) return;
    producer_.link = {};
    std::ignore = buffer_->end(within("the producer at " + producer_.address, why));
  }

  void after_message() override {
    if (!producer_.link) return;
    if (const Status health = buffer_->health(); !health)
      return send_queue_end(std::exchange(producer_.link, {}), health);
    const size_t slots = buffer_->take_credit();
    credit_ += slots;
    if (slots > 0) producer_.link.send([&](auto out) { out.setQueueRoom(slots); });
  }

  std::shared_ptr<QueueBuffer> buffer_;
  std::list<Peer> pending_peers_;  // That have not said yet what they want.
  Peer producer_;                  // Its address outlasts its link.
  size_t credit_ = 0;
};

class PushingEnd final : public LinkedActor {
 public:
  PushingEnd(std::shared_ptr<QueueBuffer> buffer, std::shared_ptr<PushProgress> progress, std::string address,
             Network& network, const Services& services)
      : LinkedActor("producer", services),
        buffer_(std::move(buffer)),
        progress_(std::move(progress)),
        address_(std::move(address)),
        network_(network) {}

 private:
  void handle_local(RunId, wire::Message::Reader message, const Frame&) override {
    if (message.isQuit()) {
      after_message();
      link_ = {};
      return retire();
    }
    if (!message.isQueueChanged()) throw UnexpectedMessage();
    if (std::exchange(has_dialled_, true)) return;
    link_ = Link(network_.dial(address_, self()));
    link_.send([](auto out) { out.setOpenQueue(); });
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (!link_ || incoming.message.isLinkUp()) return {};
    if (incoming.message.isQueueRoom()) {
      buffer_->add_credit(incoming.message.getQueueRoom());
      progress_->opened.set({});
      return {};
    }
    if (!incoming.message.isQueueEnded()) return incoming.unexpected();
    CUELIGHT_TRY(read_status(incoming.message.getQueueEnded()));
    if (!has_sent_end_) return incoming.unexpected();
    link_ = {};
    progress_->received.set({});
    return {};
  }

  void handle_link_loss(const ActorRef&, const Error& why) override {
    if (!link_) return;
    link_ = {};
    const Failure lost = within("the queue at " + address_, why);
    std::ignore = buffer_->end(lost);
    progress_->opened.set(lost);
    progress_->received.set(lost);
  }

  void after_message() override {
    if (!link_ || has_sent_end_) return;
    const QueueBuffer::Batch batch = buffer_->take_all();
    for (const Result<Tensor>& item : batch.items) {
      link_.send(
          [&](auto out) { write_status(out.initQueueItem(), item ? Status() : Failure(item.error())); },
          item ? std::vector{*item} : std::vector<Tensor>());
    }
    has_sent_end_ = batch.end.has_value();
    if (batch.end) send_queue_end(link_, *batch.end);
  }

  std::shared_ptr<QueueBuffer> buffer_;
  std::shared_ptr<PushProgress> progress_;
  std::string address_;
  Network& network_;
  Link link_;
  bool has_dialled_ = false;
  bool has_sent_end_ = false;
};

}  // namespace

std::unique_ptr<Actor> make_popping_end(std::shared_ptr<QueueBuffer> buffer, const Services& services) {
  return std::make_unique<PoppingEnd>(std::move(buffer), services);
}

std::unique_ptr<Actor> make_pushing_end(std::shared_ptr<QueueBuffer> buffer,
                                        std::shared_ptr<PushProgress> progress, std::string address,
                                        Network& network, const Services& services) {
  return std::make_unique<PushingEnd>(std::move(buffer), std::move(progress), std::move(address), network,
                                      services);
}

}  // namespace cuelight
