#include "cuelight/actors/cluster/remote_deadlock_check.h"

#include <fmt/format.h>

#include <map>

#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/runtime/plan/task_graph_wire.h"

namespace cuelight {
namespace {

class RemoteDeadlockCheck final : public LinkedActor {
 public:
  RemoteDeadlockCheck(Network& network, std::vector<std::string> workers, const Services& services)
      : LinkedActor("remote deadlock check", services), network_(network), workers_(std::move(workers)) {}

 private:
  struct Question {
    ActorRef asker;
    Frame frame;
  };

  void handle_local(RunId run, wire::Message::Reader message, const Frame& frame) override {
    if (message.isQuit()) return retire();
    if (!message.isCheckGraph()) throw UnexpectedMessage();
    questions_.emplace(run, Question{CheckGraphMessage::read(message, frame)->actor, frame.words_only()});
    link_ ? link_.actor().send(frame.words_only()) : dial();
  }

  void dial() {
    link_ = Link(network_.dial(workers_[worker_], self()));
    for (const auto& [run, question] : questions_) link_.actor().send(question.frame);
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (incoming.link != link_.actor()) return {};  // It has been closed.
    if (incoming.message.isLinkUp()) return {};
    const auto found = questions_.find(static_cast<RunId>(incoming.message.getRun()));
    if (!incoming.message.isGraphChecked() || found == questions_.end()) return incoming.unexpected();
    // Reading all of it here keeps a malformed answer from the loop.
    std::ignore = read_status(incoming.message.getGraphChecked());
    std::ignore = read_splits(incoming.message.getGraphChecked().getSplits());
    send(found->second.asker, incoming.frame);
    questions_.erase(found);
    reasons_.clear();
    return {};
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override {
    if (link != link_.actor()) return;
    link_ = {};
    if (questions_.empty()) return;
    reasons_.push_back(fmt::format("worker {}: {}", workers_[worker_], why.message));
    worker_ = (worker_ + 1) % workers_.size();
    if (reasons_.size() < workers_.size()) return dial();
    const Status status = unavailable("{}", fmt::join(std::exchange(reasons_, {}), "; "));
    for (const auto& [run, question] : std::exchange(questions_, {}))
      send(question.asker, make_frame(run, [&](auto out) { write_status(out.initGraphChecked(), status); }));
  }

  Network& network_;
  std::vector<std::string> workers_;
  size_t worker_ = 0;
  Link link_;
  std::vector<std::string> reasons_;  // One for each worker that has failed the open questions.
  std::map<RunId, Question> questions_;
};

}  // namespace

std::unique_ptr<Actor> make_remote_deadlock_check(Network& network, std::vector<std::string> workers,
                                                  const Services& services) {
  return std::make_unique<RemoteDeadlockCheck>(network, std::move(workers), services);
}

}  // namespace cuelight
