#include "cuelight/actors/api/run_order.h"

#include "cuelight/actors/model/run_queue.h"

namespace cuelight {
namespace {

class RunOrder final : public ProtocolActor {
 public:
  explicit RunOrder(const Services& services) : ProtocolActor("usher", services) {}

 private:
  struct Place {
    std::vector<uint64_t> lines;
    size_t width = 1;
    bool has_turn = false;
  };

  void handle(RunId id, wire::Message::Reader message, const Frame& frame) override {
    switch (message.which()) {
      case wire::Message::SUBMIT:
        return join(id, message.getSubmit(), SubmitMessage::read(message, frame));
      case wire::Message::CANCEL:
        if (queue_.cancel(id)) turn_away({id});
        return;
      case wire::Message::CHECK_DEADLINES:
        return turn_away(queue_.check_deadlines());
      case wire::Message::RELEASE:
        return leave(id);
      case wire::Message::QUIT:
        return quit();
      default:
        throw UnexpectedMessage();
    }
  }

  void join(RunId id, wire::Message::Submit::Reader submit, const std::shared_ptr<Request>& request) {
    const Place& place = places_[id] = {std::move(request->lines), request->line_width};
    for (const uint64_t line : place.lines) lines_[line].push_back(id);
    queue_.add(id, submit, request);
    queue_.admit();  // Only for its deadline: the lines decide.
    let_in_if_first(id);
  }

  void let_in_if_first(RunId id) {
    Place& place = places_.at(id);
    const auto heads = [&](uint64_t line) {
      const std::deque<RunId>& waiting = lines_.at(line);
      const auto end = waiting.begin() + static_cast<ptrdiff_t>(std::min(place.width, waiting.size()));
      return std::find(waiting.begin(), end, id) != end;
    };
    if (place.has_turn || !std::ranges::all_of(place.lines, heads)) return;
    place.has_turn = true;
    queue_.finish(id, {});
  }

  // They keep their places until they release them, but never get the turn.
  void turn_away(const std::vector<RunId>& ids) {
    for (const RunId id : ids) {
      Place& place = places_.at(id);
      place.has_turn = true;
      queue_.finish(id, place.width == 1
                            ? failure(ErrorKind::kCancelled,
                                      "it waited for earlier runs on its stream or state tensors")
                            : failure(ErrorKind::kCancelled,
                                      "it waited for one of the model's {} guiding threads", place.width));
    }
  }

  void leave(RunId id) {
    const auto left = places_.extract(id);
    if (!left) return;  // It was cancelled before it was sent.
    std::vector<RunId> next;
    for (const uint64_t line : left.mapped().lines) {
      std::deque<RunId>& waiting = lines_.at(line);
      waiting.erase(std::ranges::find(waiting, id));
      if (waiting.size() >= left.mapped().width) next.push_back(waiting[left.mapped().width - 1]);
      if (waiting.empty()) lines_.erase(line);
    }
    for (const RunId head : next) let_in_if_first(head);
  }

  RunQueue queue_{[this](RunQueue::Clock::time_point when, Frame frame) { remind(when, std::move(frame)); }};
  std::map<RunId, Place> places_;
  std::map<uint64_t, std::deque<RunId>> lines_;
};

}  // namespace

std::unique_ptr<Actor> make_run_order(const Services& services) {
  return std::make_unique<RunOrder>(services);
}

OrderTicket::~OrderTicket() {
  if (id_) runtime_.tell(runtime_.run_order, make_frame(*id_, [](auto out) { out.setRelease(); }));
}

void OrderTicket::ask(std::vector<uint64_t> lines, const RunSettings& settings,
                      std::function<void(Status)> done, size_t width, std::chrono::nanoseconds time_used) {
  id_ = runtime_.services.new_run();
  const auto request = std::make_shared<Request>();
  request->lines = std::move(lines);
  request->line_width = width;
  request->time_used = time_used;
  request->answer = [done = std::move(done)](const Result<Answer>& answer) {
    done(answer ? Status() : Failure(answer.error()));
  };
  send_request(runtime_.run_order, *id_, request, settings);
}

Status OrderTicket::take(std::vector<uint64_t> lines, const std::stop_token& cancel) {
  return runtime_.await<void>(runtime_.services.new_run(), [&](auto answer) {
    ask(std::move(lines), {.timeout = std::chrono::nanoseconds::max(), .cancel = cancel}, std::move(answer));
  });
}

}  // namespace cuelight
