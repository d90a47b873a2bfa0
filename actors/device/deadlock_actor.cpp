#include "cuelight/actors/device/deadlock_actor.h"

#include "cuelight/runtime/plan/task_graph_wire.h"

namespace cuelight {
namespace {

class DeadlockActor final : public ProtocolActor {
 public:
  DeadlockActor(DeadlockLoop loop, ActorRef device, const Services& services,
                std::function<void(Result<DeadlockLoop>)> done)
      : ProtocolActor("deadlock loop", services),
        loop_(std::move(loop)),
        device_(std::move(device)),
        done_(std::move(done)) {}

 private:
  void handle(RunId run, wire::Message::Reader message, const Frame&) override {
    if (message.isGraphChecked()) {
      Status status = read_status(message.getGraphChecked());
      if (status) status = loop_.take(read_splits(message.getGraphChecked().getSplits()));
      if (!status || loop_.is_done()) {
        done_(status ? Result<DeadlockLoop>(std::move(loop_)) : Failure(status.error()));
        return quit();
      }
    } else if (!message.isBeginLoop()) {
      throw UnexpectedMessage();
    }
    device_.send(CheckGraphMessage::make(run, std::make_shared<ReturnAddress>(self()),
                                         [&](auto graph) { write_task_graph(graph, loop_.graph()); }));
  }

  DeadlockLoop loop_;
  ActorRef device_;
  std::function<void(Result<DeadlockLoop>)> done_;
};

}  // namespace

void run_deadlock_loop(RunId run, DeadlockLoop loop, const ActorRef& device, const Services& services,
                       std::function<void(Result<DeadlockLoop>)> done) {
  services.actors.spawn(std::make_unique<DeadlockActor>(std::move(loop), device, services, std::move(done)))
      .send(make_frame(run, [](auto out) { out.setBeginLoop(); }));
}

}  // namespace cuelight
