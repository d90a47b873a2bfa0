// A CAF program. Its actor subscribes to a classifier, asks it for one run, prints the class of each row,
// unloads it and sees it go down.

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

#include "cuelight/actors/caf/model_handle.h"

namespace {

void print_classes(const cuelight::Tensor& scores) {
  const int64_t classes = scores.shape().back();
  for (int64_t first = 0; first < scores.size(); first += classes) {
    const auto row = scores.values<float>().subspan(first, classes);
    fmt::print("{}\n", std::ranges::max_element(row) - row.begin());
  }
}

class Client final : public caf::event_based_actor {
 public:
  Client(caf::actor_config& config, cuelight::ModelHandle model, cuelight::NamedTensor input, int* status)
      : event_based_actor(config), model_(std::move(model)), input_(std::move(input)), status_(status) {}

  caf::behavior make_behavior() override {
    monitor(model_);
    set_down_handler([this](const caf::down_msg& down) {
      fmt::print(stderr, "the model went down: {}\n", cuelight::from_caf_error(down.reason).message);
      quit();
    });
    set_error_handler([this](const caf::error& error) {
      fmt::print(stderr, "a request failed: {}\n", cuelight::from_caf_error(error).message);
      send_exit(model_, error);
    });

    request(model_, caf::infinite, cuelight::AttachRequest{.subscriber = caf::actor_cast<caf::actor>(this)})
        .then([](const cuelight::ObservedModel& model) {
          fmt::print(stderr, "watching {} nodes\n", model.graph->nodes.size());
        });
    request(model_, caf::infinite, cuelight::RunRequest{{input_}, {.timeout = std::chrono::minutes(1)}})
        .then([this](const cuelight::Outputs& outputs) {
          print_classes(outputs[0]);
          *status_ = 0;
          send(model_, cuelight::UnloadRequest{});
        });
    return {[](const cuelight::RunReport& report) {
      const std::chrono::duration<double, std::milli> time = report.end - report.begin;
      fmt::print(stderr, "run {} took {:.2f} ms\n", report.run, time.count());
    }};
  }

 private:
  cuelight::ModelHandle model_;
  cuelight::NamedTensor input_;
  int* status_;
};

}  // namespace

int main(int count, char** words) {
  const auto input = count == 3 ? cuelight::read_tensor(words[2]) : cuelight::invalid("give MODEL and INPUT");
  if (!input) {
    fmt::print(stderr, "ask_model: {}\n", input.error().message);
    return 2;
  }
  const auto load = [path = words[1]]() -> cuelight::Result<cuelight::Model> {
    CUELIGHT_ASSIGN(const auto runtime, cuelight::Runtime::create());
    return runtime.load(path);
  };
  int status = 1;
  caf::actor_system_config config;
  caf::actor_system system(config);
  system.spawn<Client>(cuelight::spawn_model(system, load), *input, &status);
  system.await_all_actors_done();
  return status;
}
