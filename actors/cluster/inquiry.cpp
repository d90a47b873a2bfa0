#include "cuelight/actors/cluster/inquiry.h"

#include "cuelight/actors/linked_actor.h"

namespace cuelight {
namespace {

using Replies = std::vector<Result<Frame>>;

class Inquiry final : public LinkedActor {
 public:
  Inquiry(Runtime::State& runtime, std::span<const std::string> addresses, Frame question,
          std::function<void(Replies)> done)
      : LinkedActor("inquiry", runtime.services),
        network_(*runtime.network),
        addresses_(addresses),
        question_(std::move(question)),
        replies_(addresses.size()),
        done_(std::move(done)) {}

 private:
  void take_own(RunId, wire::Message::Reader, const Frame&) override {
    for (const std::string& address : addresses_)
      links_.emplace_back(network_.dial(address, self())).actor().send(question_);
  }

  Status take(const Letter& letter) override {
    if (!letter.message.isLinkUp()) note(letter.link, letter.frame);
    return {};
  }

  void lose(const ActorRef& link, const Error& why) override { note(link, Failure(why)); }

  void note(const ActorRef& link, const Result<Frame>& reply) {
    const size_t index = std::ranges::find(links_, link, &Link::actor) - links_.begin();
    if (index == links_.size()) return;
    replies_[index] = reply ? reply : within("worker " + addresses_[index], reply.error());
    links_[index] = {};
  }

  void settle() override {
    if (std::ranges::any_of(links_, &Link::operator bool)) return;
    done_(std::move(replies_));
    retire();
  }

  Network& network_;
  std::span<const std::string> addresses_;
  Frame question_;
  std::vector<Link> links_;
  Replies replies_;
  std::function<void(Replies)> done_;
};

}  // namespace

Replies inquire(Runtime::State& runtime, std::span<const std::string> addresses, const Frame& question) {
  return *runtime.await<Replies>(runtime.services.new_run(), [&](auto answer) {
    runtime.actors->spawn(std::make_unique<Inquiry>(runtime, addresses, question, std::move(answer)))
        .send(make_frame({}, [](auto out) { out.setAskStatus(); }));
  });
}

}  // namespace cuelight
