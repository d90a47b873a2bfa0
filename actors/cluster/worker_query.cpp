#include "cuelight/actors/cluster/worker_query.h"

#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/worker/status_wire.h"

namespace cuelight {
namespace {

using Replies = std::vector<Result<Frame>>;

class WorkerQuery final : public LinkedActor {
 public:
  WorkerQuery(Runtime::State& runtime, std::span<const std::string> addresses, Frame question,
              Instant deadline, bool (*is_enough)(wire::Message::Reader), std::function<void(Replies)> done)
      : LinkedActor("worker query", runtime.services),
        network_(*runtime.network),
        addresses_(addresses),
        question_(std::move(question)),
        deadline_(deadline),
        is_enough_(is_enough),
        replies_(addresses.size()),
        done_(std::move(done)) {}

 private:
  void handle_local(RunId, wire::Message::Reader message, const Frame&) override {
    if (message.isCancel()) return give_up();
    if (!message.isAskStatus()) throw UnexpectedMessage();
    if (deadline_ != Instant::max()) remind(deadline_, cancel_frame());
    for (const std::string& address : addresses_)
      links_.emplace_back(network_.dial(address, self())).actor().send(question_);
  }

  void give_up() {
    for (const Link& link : links_) {
      if (link) note(ActorRef(link.actor()), unavailable("it had not answered when the call was stopped"));
    }
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (!incoming.message.isLinkUp()) note(incoming.link, incoming.frame);
    if (is_enough_ && is_enough_(incoming.message)) give_up();
    return {};
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override { note(link, Failure(why)); }

  void note(const ActorRef& link, const Result<Frame>& reply) {
    const size_t index = std::ranges::find(links_, link, &Link::actor) - links_.begin();
    if (index == links_.size()) return;  // It has answered already.
    replies_[index] = reply ? reply : within("worker " + addresses_[index], reply.error());
    links_[index] = {};
  }

  void after_message() override {
    if (std::ranges::any_of(links_, &Link::operator bool)) return;
    done_(std::move(replies_));
    retire();
  }

  Network& network_;
  std::span<const std::string> addresses_;
  Frame question_;
  Instant deadline_;
  bool (*is_enough_)(wire::Message::Reader);
  std::vector<Link> links_;
  Replies replies_;
  std::function<void(Replies)> done_;
};

}  // namespace

Replies query_workers(Runtime::State& runtime, std::span<const std::string> addresses, const Frame& question,
                      const LoadDeadline& deadline, bool (*is_enough)(wire::Message::Reader)) {
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  return *runtime.await<Replies>(runtime.services.new_run(), [&](auto answer) {
    const ActorRef query = runtime.actors->spawn(std::make_unique<WorkerQuery>(
        runtime, addresses, question, deadline.end(), is_enough, std::move(answer)));
    query.send(make_frame({}, [](auto out) { out.setAskStatus(); }));
    on_cancel.emplace(deadline.cancel(), [query] { query.send(cancel_frame()); });
  });
}

std::vector<Offer> gather_offers(Runtime::State& runtime, const LoadDeadline& deadline,
                                 std::vector<std::string>& faults) {
  const std::vector<std::string>& addresses = runtime.cluster->workers;
  const std::vector<Result<Frame>> replies = query_workers(
      runtime, addresses, make_frame({}, [](auto out) { out.setHello(random_token()); }), deadline);
  std::vector<Offer> offers;
  for (size_t index = 0; index < addresses.size(); ++index) {
    const Result<Offer> offer =
        read_answer(addresses[index], replies[index], [&](auto message) -> Result<Offer> {
          CUELIGHT_ASSIGN(Offer read, read_offer(message, addresses[index]));
          const auto duplicate = std::ranges::find(offers, read.epoch, &Offer::epoch);
          return duplicate == offers.end() ? Result<Offer>(std::move(read)) : same_worker(*duplicate);
        });
    offer ? offers.push_back(*offer) : faults.push_back(offer.error().message);
  }
  return offers;
}

Result<WorkerStatus> query_status(Runtime::State& runtime, const std::string& address) {
  const Replies replies =
      query_workers(runtime, {&address, 1}, make_frame({}, [](auto out) { out.setAskStatus(); }));
  return read_answer(address, replies.front(), [](auto message) -> Result<WorkerStatus> {
    if (!message.isWorkerStatus())
      return invalid("it answered with '{}', and not with its status", variant_name(message));
    return read_worker_status(message.getWorkerStatus());
  });
}

}  // namespace cuelight
