#include "cuelight/actors/api/background_run.h"

#include "cuelight/actors/api/run_order.h"
#include "cuelight/actors/system/guarded.h"

namespace cuelight {
namespace {

// Each blocks a thread. The limit is for each model, so that one's long runs hold up no other's.
constexpr size_t kMostBackgroundRuns = 64;

struct BackgroundRun {
  void run() {
    request->time_used += std::chrono::steady_clock::now() - asked;
    end(guarded([&] { return model.executor->run(id, request, settings, std::exchange(subscribers, {})); }));
  }

  // The runtime may end with the answer, so all that uses it ends first.
  void end(Result<Answer> result) {
    end_run(std::exchange(subscribers, {}));
    ticket.reset();
    request.reset();
    std::exchange(answer, nullptr)(std::move(result));
  }

  const Model::State& model;
  RunId id;
  std::shared_ptr<Request> request;
  RunSettings settings;
  RunSubscribers subscribers;
  std::function<void(Result<Answer>)> answer;
  std::unique_ptr<OrderTicket> ticket;
  Instant asked = std::chrono::steady_clock::now();
};

}  // namespace

void run_in_background(const Model::State& model, RunId id, const std::shared_ptr<Request>& request,
                       const RunSettings& settings, RunSubscribers subscribers) {
  const auto run = std::make_shared<BackgroundRun>(
      BackgroundRun{model, id, request, settings, std::move(subscribers),
                    std::exchange(request->answer, nullptr), std::make_unique<OrderTicket>(*model.runtime)});
  const auto granted = [run](Status status) {
    // The system may refuse another thread.
    if (status)
      status = guarded([&] { return run->model.runtime->run_threads.push([run] { run->run(); }), Status(); });
    if (!status) run->end(Failure(status.error()));
  };
  run->ticket->request_access({model.run_threads_resource}, settings, granted, kMostBackgroundRuns,
                              request->time_used);
}

}  // namespace cuelight
