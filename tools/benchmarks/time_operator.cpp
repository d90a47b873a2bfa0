// Times Runtime::run_operator on a cached Add of 16 floats, and its lookup alone, for tools/bench.
//
//   time_operator SECONDS
//
// Prints the two medians in microseconds, as JSON.

#include <cstdlib>

#include "cuelight/actors/cuelight.h"

namespace {

using Clock = std::chrono::steady_clock;
using cuelight::Result;

// Of `call`, timed in groups of `calls`, as reading the clock takes about as long as a lookup.
template <class Call>
Result<double> median_microseconds(std::chrono::duration<double> length, int calls, Call call) {
  std::vector<double> times;
  for (const auto start = Clock::now(); times.empty() || Clock::now() - start < length;) {
    const auto before = Clock::now();
    for (int done = 0; done < calls; ++done) CUELIGHT_TRY(call());
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - before).count() / calls);
  }
  std::ranges::nth_element(times, times.begin() + std::ssize(times) / 2);
  return times[times.size() / 2];
}

cuelight::Status time_add(std::chrono::duration<double> length) {
  constexpr int64_t kSize = 16;
  CUELIGHT_ASSIGN(const cuelight::Runtime runtime, cuelight::Runtime::create({.threads = 1}));
  CUELIGHT_ASSIGN(const cuelight::Tensor ones, cuelight::Tensor::of({kSize}, std::vector<float>(kSize, 1)));
  CUELIGHT_ASSIGN(const cuelight::Tensor twos, cuelight::Tensor::of({kSize}, std::vector<float>(kSize, 2)));
  const cuelight::Operator add{.op = "Add"};
  const std::vector<std::optional<cuelight::Tensor>> inputs = {ones, twos};
  const std::vector<std::optional<cuelight::DType>> types = {ones.dtype(), twos.dtype()};
  const auto run = [&] { return runtime.run_operator(add, inputs); };
  const auto look_up = [&] { return runtime.load_operator(add, types); };

  CUELIGHT_TRY(run());
  CUELIGHT_ASSIGN(const double run_time, median_microseconds(length, 1, run));
  CUELIGHT_ASSIGN(const double lookup_time, median_microseconds(length / 10, 100, look_up));
  CUELIGHT_ASSIGN(const cuelight::Outputs sums, run());
  fmt::print("{{\"run_us\": {}, \"lookup_us\": {}, \"is_right\": {}}}\n", run_time, lookup_time,
             std::ranges::count(sums.at(0).values<float>(), 3.0F) == kSize);
  return {};
}

}  // namespace

int main(int count, char** words) {
  const double seconds = count == 2 ? std::strtod(words[1], nullptr) : 0;
  if (!(seconds > 0)) {
    fmt::print(stderr, "usage: time_operator SECONDS\n");
    return 2;
  }
  const cuelight::Status status = time_add(std::chrono::duration<double>(seconds));
  if (!status) fmt::print(stderr, "time_operator: {}\n", status.error().message);
  return status ? 0 : 1;
}
