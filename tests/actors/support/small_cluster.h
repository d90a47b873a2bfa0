#pragma once

#include <thread>

#include "actors/link/memory_network.h"
#include "actors/support/loading.h"
#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/worker/worker_state.h"

namespace cuelight::test {

inline const std::vector<std::string> kThreeWorkers = {"a:1", "b:1", "c:1"};

// A client and three workers, in one actor system.
class SmallCluster {
 public:
  explicit SmallCluster(std::optional<uint64_t> seed, size_t cache_bytes = 1 << 20) {
    TestSeams seams{.seed = seed};
    seams.tap = [this](std::string_view actor, wire::Message::Reader message) {
      if (on_message) on_message(actor, message);
    };
    seams.make_network = [this, seed](ActorSystem& actors) {
      auto made = std::make_unique<MemoryNetwork>(actors, !seed);
      network = made.get();
      return made;
    };
    state = must(Runtime::State::create(
        {.threads = 2, .log_level = LogLevel::kOff, .cluster = {.workers = kThreeWorkers}},
        std::move(seams)));
    for (const std::string& address : kThreeWorkers)
      workers.emplace_back(
          must(Worker::State::create(state, {.listen = address, .cache_bytes = cache_bytes})));
  }

  Result<Model> place(const Plan& plan, const ModelOptions& options = {}) const {
    CUELIGHT_ASSIGN(auto model,
                    Model::State::create(state, plan, "small", options, Model::State::Use::kRunOnWorkers));
    const LoadDeadline no_deadline;
    CUELIGHT_TRY(model->executor->locate(&no_deadline));
    last_model = model;
    return Model(std::move(model));
  }

  WorkerStatus status(const std::string& address) const { return must(query_status(*state, address)); }

  std::function<void(std::string_view, wire::Message::Reader)> on_message;
  MemoryNetwork* network = nullptr;
  std::shared_ptr<Runtime::State> state;
  std::vector<Worker> workers;
  mutable std::weak_ptr<Model::State> last_model;
};

inline std::vector<std::string> workers_of(const Model& model) {
  std::vector<std::string> workers;
  for (const PartInfo& part : must(model.parts())) workers.push_back(part.worker);
  return workers;
}

template <class Condition>
bool comes_true(Condition condition) {
  for (int tries = 0; tries < 3000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

}  // namespace cuelight::test
