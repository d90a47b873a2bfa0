#pragma once

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/cluster/offer.h"
#include "cuelight/actors/loading/load_deadline.h"
#include "cuelight/actors/workers.h"

namespace cuelight {

// Sends one question to each address over a link of its own, and waits for all the first answers. They may be
// malformed. Errors name the worker. The deadline fails those that have not answered, and so does
// an answer that `is_enough`.
std::vector<Result<Frame>> query_workers(Runtime::State& runtime, std::span<const std::string> addresses,
                                         const Frame& question, const LoadDeadline& deadline = {},
                                         bool (*is_enough)(wire::Message::Reader) = nullptr);

// Of the runtime's workers. Adds to `faults` for each that is left out.
std::vector<Offer> gather_offers(Runtime::State& runtime, const LoadDeadline& deadline,
                                 std::vector<std::string>& faults);
Result<WorkerStatus> query_status(Runtime::State& runtime, const std::string& address);

// Calls `read` with the answer's message.
template <class Read>
auto read_answer(const std::string& address, const Result<Frame>& answer, Read read)
    -> decltype(read(wire::Message::Reader())) {
  if (!answer) return Failure(answer.error());
  try {
    FrameReader reader(*answer);
    auto result = read(reader.message());
    if (!result) return within("worker " + address, result.error());
    return result;
  } catch (const kj::Exception& exception) {
    return invalid("worker {} sent a malformed answer: {}", address, exception.getDescription().cStr());
  }
}

}  // namespace cuelight
