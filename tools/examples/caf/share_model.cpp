// Two CAF programs in one file. The first publishes its classifier's handle until its standard input ends.
// The second gets a handle to that model, asks it for one run, and prints the class of each row.
//
//   share_model publish MODEL HOST:PORT
//   share_model ask HOST:PORT INPUT

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scoped_actor.hpp>
#include <cstdio>

#include "cuelight/actors/caf/model_handle.h"

namespace {

constexpr const char* kName = "classifier";

cuelight::Status publish(caf::actor_system& system, const char* path, const char* listen) {
  const cuelight::ModelHandle model =
      cuelight::spawn_model(system, [path]() -> cuelight::Result<cuelight::Model> {
        CUELIGHT_ASSIGN(const auto runtime, cuelight::Runtime::create());
        return runtime.load(path);
      });
  cuelight::Status status;
  caf::scoped_actor(system)
      ->request(model, caf::infinite, cuelight::PublishRequest{{.name = kName, .listen = listen}})
      .receive([](const cuelight::Published& published) { fmt::print("{}\n", published.address); },
               [&](const caf::error& error) { status = cuelight::Failure(cuelight::from_caf_error(error)); });
  std::fflush(stdout);
  while (status && std::getchar() != EOF) {
  }
  return status;
}

cuelight::Status ask(caf::actor_system& system, const char* address, const char* input_path) {
  CUELIGHT_ASSIGN(const cuelight::NamedTensor input, cuelight::read_tensor(input_path));
  const cuelight::ModelHandle model = cuelight::connect_model(system, kName, {.workers = {address}});
  const auto print_classes = [](const cuelight::Outputs& outputs) {
    const int64_t classes = outputs[0].shape().back();
    for (int64_t first = 0; first < outputs[0].size(); first += classes) {
      const auto row = outputs[0].values<float>().subspan(first, classes);
      fmt::print("{}\n", std::ranges::max_element(row) - row.begin());
    }
  };
  cuelight::Status status;
  caf::scoped_actor(system)
      ->request(model, caf::infinite, cuelight::RunRequest{{input}, {.timeout = std::chrono::minutes(1)}})
      .receive(print_classes,
               [&](const caf::error& error) { status = cuelight::Failure(cuelight::from_caf_error(error)); });
  return status;
}

}  // namespace

int main(int count, char** words) {
  const std::string_view role = count == 4 ? words[1] : "";
  if (role != "publish" && role != "ask") {
    fmt::print(stderr, "share_model: give publish MODEL HOST:PORT, or ask HOST:PORT INPUT\n");
    return 2;
  }
  caf::actor_system_config config;
  caf::actor_system system(config);
  const cuelight::Status status = (role == "ask" ? ask : publish)(system, words[2], words[3]);
  if (!status) fmt::print(stderr, "share_model: {}\n", status.error().message);
  return status ? 0 : 1;
}
