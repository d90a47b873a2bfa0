// An example of the public API: models that are chained by queues, in one process or across several.
//
//   chain_queues 1000 - first.onnx second.onnx
//   chain_queues 10.0.0.2:7100 - second.onnx       and then, elsewhere:
//   chain_queues 1000 10.0.0.2:7100 first.onnx
//
// The chain begins with so many tensors, the nth being the one float n, pushed as fast as it takes them; or
// with a queue that is offered at an address. It ends in the queue at an address; or with "-" it prints one
// result for each line of standard input, and all the rest once that ends.

#include <charconv>
#include <cstdio>
#include <iostream>
#include <thread>

#include "cuelight/actors/queue.h"

namespace {

using cuelight::Queue;
using cuelight::Status;

constexpr size_t kCapacity = 2;
constexpr size_t kRunsInFlight = 3;

void say(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

Status produce(const Queue& queue, uint32_t count) {
  for (uint32_t number = 0; number < count; ++number) {
    const auto value = static_cast<float>(number);
    CUELIGHT_TRY(queue.push({{cuelight::DType::kFloat32, {1}}, &value}));
    say(fmt::format("pushed {}", number));
  }
  return queue.close();
}

Status consume(const Queue& queue) {
  for (std::string line;;) {
    std::getline(std::cin, line);
    CUELIGHT_ASSIGN(const cuelight::QueueItem item, queue.pop());
    if (item.is_end) return {};
    if (!item.tensor) {
      say("failed " + item.tensor.error().message);
    } else {
      say(item.tensor->size() == 0 ? "got nothing" : fmt::format("got {}", item.tensor->as_double(0)));
    }
  }
}

Status chain(const std::string& from, const std::string& to, std::span<const std::string> models) {
  uint32_t count = 0;
  const char* const end = from.data() + from.size();
  const auto parsed = std::from_chars(from.data(), end, count);
  const bool is_count = parsed.ec == std::errc() && parsed.ptr == end;
  // The keys are those of CUELIGHT_KEYS, or else the user's own.
  CUELIGHT_ASSIGN(const Queue first, is_count ? Queue::create(kCapacity) : Queue::offer(kCapacity, from));
  if (!is_count) say("offered at " + first.address());

  CUELIGHT_ASSIGN(const cuelight::Runtime runtime, cuelight::Runtime::create());
  std::jthread producer;  // It ends after the bindings, whose end frees it from a full queue.
  std::vector<cuelight::QueueBinding> bindings;
  Queue last = first;
  for (const std::string& path : models) {
    CUELIGHT_ASSIGN(const cuelight::Model model, runtime.load(path));
    const bool leaves = &path == &models.back() && to != "-";
    CUELIGHT_ASSIGN(const Queue next, leaves ? Queue::connect(to) : Queue::create(kCapacity));
    CUELIGHT_ASSIGN(const auto binding, cuelight::QueueBinding::start(model, {{"", last}}, {{"", next}},
                                                                      {.runs_in_flight = kRunsInFlight}));
    bindings.push_back(binding);
    last = next;
  }
  // A push fails only if the chain has broken, and its other end says why.
  if (is_count) producer = std::jthread([first, count] { std::ignore = produce(first, count); });
  return to == "-" ? consume(last) : bindings.back().wait();
}

}  // namespace

int main(int count, char** pointers) {
  const std::vector<std::string> words(pointers, pointers + count);
  if (count < 4) {
    fmt::print(stderr, "usage: chain_queues COUNT|HOST:PORT -|HOST:PORT MODEL...\n");
    return 2;
  }
  const Status status = chain(words[1], words[2], std::span(words).subspan(3));
  if (!status) fmt::print(stderr, "chain_queues: {}\n", status.error().message);
  return status ? 0 : 1;
}
