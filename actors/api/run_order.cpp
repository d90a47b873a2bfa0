#include "cuelight/actors/api/run_order.h"

#include "cuelight/actors/model/run_queue.h"

namespace cuelight {
namespace {

class RunOrder final : public ProtocolActor {
 public:
  explicit RunOrder(const Services& services) : ProtocolActor("run order", services) {}

 private:
  struct Ticket {
    std::vector<uint64_t> resources;
    size_t capacity = 1;
    bool is_answered = false;
  };

  void handle(RunId id, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::SUBMIT:
        return enqueue(id, message.getSubmit(), SubmitMessage::read(message, frame));
      case wire::Message::CANCEL:
        if (queue_.cancel(id)) refuse({id});
        return;
      case wire::Message::CHECK_DEADLINES:
        return refuse(queue_.check_deadlines());
      case wire::Message::RELEASE:
        return release(id);
      case wire::Message::QUIT:
        return quit();
      default:
        throw UnexpectedMessage();
    }
  }

  void enqueue(RunId id, wire::Message::Submit::Reader submit, const std::shared_ptr<Request>& request) {
    const Ticket& ticket = tickets_[id] = {std::move(request->resources), request->capacity};
    for (const uint64_t resource : ticket.resources) waiters_[resource].push_back(id);
    queue_.add(id, submit, request);
    queue_.admit();  // Only for its deadline: the resources decide.
    grant_if_first(id);
  }

  void grant_if_first(RunId id) {
    Ticket& ticket = tickets_.at(id);
    const auto is_first = [&](uint64_t resource) {
      const std::deque<RunId>& waiting = waiters_.at(resource);
      const auto end = waiting.begin() + static_cast<ptrdiff_t>(std::min(ticket.capacity, waiting.size()));
      return std::find(waiting.begin(), end, id) != end;
    };
    if (ticket.is_answered || !std::ranges::all_of(ticket.resources, is_first)) return;
    ticket.is_answered = true;
    queue_.finish(id, {});
  }

  // They stay queued until they are released, but are never granted.
  void refuse(const std::vector<RunId>& ids) {
    for (const RunId id : ids) {
      Ticket& ticket = tickets_.at(id);
      ticket.is_answered = true;
      queue_.finish(id, ticket.capacity == 1
                            ? failure(ErrorKind::kCancelled,
                                      "it waited for earlier runs on its stream or state tensors")
                            : failure(ErrorKind::kCancelled,
                                      "it waited for one of the model's {} run threads", ticket.capacity));
    }
  }

  void release(RunId id) {
    const auto released = tickets_.extract(id);
    if (!released) return;  // It was cancelled before it was sent.
    std::vector<RunId> next;
    for (const uint64_t resource : released.mapped().resources) {
      std::deque<RunId>& waiting = waiters_.at(resource);
      waiting.erase(std::ranges::find(waiting, id));
      if (waiting.size() >= released.mapped().capacity)
        next.push_back(waiting[released.mapped().capacity - 1]);
      if (waiting.empty()) waiters_.erase(resource);
    }
    for (const RunId head : next) grant_if_first(head);
  }

  RunQueue queue_{[this](RunQueue::Clock::time_point when, Frame frame) { remind(when, std::move(frame)); }};
  std::map<RunId, Ticket> tickets_;
  std::map<uint64_t, std::deque<RunId>> waiters_;
};

}  // namespace

std::unique_ptr<Actor> make_run_order(const Services& services) {
  return std::make_unique<RunOrder>(services);
}

OrderTicket::~OrderTicket() {
  if (id_) runtime_.tell(runtime_.run_order, make_frame(*id_, [](auto out) { out.setRelease(); }));
}

void OrderTicket::request_access(std::vector<uint64_t> resources, const RunSettings& settings,
                                 std::function<void(Status)> done, size_t capacity,
                                 std::chrono::nanoseconds time_used) {
  id_ = runtime_.services.new_run();
  const auto request = std::make_shared<Request>();
  request->resources = std::move(resources);
  request->capacity = capacity;
  request->time_used = time_used;
  request->answer = [done = std::move(done)](const Result<Answer>& answer) {
    done(answer ? Status() : Failure(answer.error()));
  };
  send_request(runtime_.run_order, *id_, request, settings);
}

Status OrderTicket::acquire(std::vector<uint64_t> resources, const std::stop_token& cancel) {
  return runtime_.await<void>(runtime_.services.new_run(), [&](auto answer) {
    request_access(std::move(resources), {.timeout = std::chrono::nanoseconds::max(), .cancel = cancel},
                   std::move(answer));
  });
}

}  // namespace cuelight
