// An example of the public API: a small server with several runs in flight, on workers or in this process.
//
//   seq 1000 | answer_requests model.onnx 4 split 10.0.0.1:7000 10.0.0.2:7000
//
// A request is a number on standard input, from which the model's inputs are made. Its answer is a line with
// that number, the first output's hash and first value, and the seconds since the model was loaded. There is
// no code here for a lost worker: the runtime places the model again and retries the runs.

#include <charconv>
#include <cstdio>
#include <iostream>
#include <mutex>
#include <thread>

#include "cuelight/actors/cuelight.h"

namespace {

using Clock = std::chrono::steady_clock;

// Element i of each input is number + i. An open size is 1.
cuelight::Result<std::vector<cuelight::NamedTensor>> inputs_for(const cuelight::Model& model,
                                                                int64_t number) {
  std::vector<cuelight::NamedTensor> inputs;
  for (const cuelight::Port& port : model.info().inputs) {
    if (!port.is_required()) continue;
    cuelight::Shape shape;
    for (const cuelight::Dim& dim : port.dims.value_or(std::vector<cuelight::Dim>()))
      shape.push_back(dim.is_fixed() ? dim.min : 1);
    CUELIGHT_ASSIGN(cuelight::Tensor tensor, cuelight::Tensor::allocate({cuelight::DType::kFloat32, shape}));
    auto next = static_cast<double>(number);
    for (float& value : tensor.mutable_values<float>()) value = static_cast<float>(next++);
    inputs.push_back({port.name, std::move(tensor)});
  }
  return inputs;
}

cuelight::Result<std::string> answer(const cuelight::Model& model, int64_t number) {
  CUELIGHT_ASSIGN(const std::vector<cuelight::NamedTensor> inputs, inputs_for(model, number));
  CUELIGHT_ASSIGN(const std::vector<cuelight::Tensor> outputs, model.run(inputs));
  if (outputs.empty() || outputs[0].size() == 0) return cuelight::invalid("the first output is empty");
  return fmt::format("{:016x} {}", cuelight::hash_of(outputs[0]), outputs[0].as_double(0));
}

// Model::run blocks, so each run in flight has a thread. Returns whether all succeeded.
bool serve(const cuelight::Model& model, int in_flight) {
  const Clock::time_point start = Clock::now();
  std::mutex reading;
  const auto next_request = [&](int64_t& number) {
    const std::lock_guard lock(reading);
    return static_cast<bool>(std::cin >> number);
  };
  std::atomic<bool> all_succeeded = true;
  const auto call = [&] {
    for (int64_t number = 0; next_request(number);) {
      const cuelight::Result<std::string> text = answer(model, number);
      if (text) {
        fmt::print("{} {} {:.6f}\n", number, *text,
                   std::chrono::duration<double>(Clock::now() - start).count());
      } else {
        fmt::print("{} failed: {}\n", number, text.error().message);
        all_succeeded = false;
      }
      std::fflush(stdout);
    }
  };
  std::vector<std::jthread> callers(in_flight);
  for (std::jthread& caller : callers) caller = std::jthread(call);
  callers.clear();
  return all_succeeded;
}

cuelight::Result<cuelight::Model> load(const std::string& path, cuelight::Spread placement,
                                       std::vector<std::string> workers) {
  // The keys are those of CUELIGHT_KEYS, or else the user's own.
  CUELIGHT_ASSIGN(const cuelight::Runtime runtime,
                  cuelight::Runtime::create({.cluster = {.workers = std::move(workers)}}));
  return runtime.load(path, {.placement = placement});
}

}  // namespace

int main(int count, char** pointers) {
  const std::vector<std::string> words(pointers, pointers + count);
  uint8_t in_flight = 0;
  if (count >= 4) std::from_chars(words[2].data(), words[2].data() + words[2].size(), in_flight);
  const std::map<std::string, cuelight::Spread> placements = {{"split", cuelight::Spread::kSplit},
                                                              {"replicate", cuelight::Spread::kReplicate},
                                                              {"shard", cuelight::Spread::kShard}};
  if (in_flight == 0 || !placements.contains(words[3])) {
    fmt::print(stderr, "usage: answer_requests MODEL IN_FLIGHT split|replicate|shard [HOST:PORT]...\n");
    return 2;
  }
  const auto placement = placements.at(words[3]);
  const cuelight::Result<cuelight::Model> model = load(words[1], placement, {words.begin() + 4, words.end()});
  if (!model) fmt::print(stderr, "answer_requests: {}\n", model.error().message);
  return model && serve(*model, in_flight) ? 0 : 1;
}
