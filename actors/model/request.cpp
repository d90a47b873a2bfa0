#include "cuelight/actors/model/request.h"

#include "cuelight/actors/system/services.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {

void cancel_on_stop(StopCallback& callback, const std::stop_token& token, ActorRef actor, RunId run) {
  if (token.stop_possible())
    callback.emplace(token, [actor = std::move(actor), run] { actor.send(cancel_frame(run)); });
}

void write_settings(wire::Message::Submit::Builder out, const RunSettings& settings) {
  out.setTimeoutNanos(settings.timeout.count());
  out.setScheduleOnly(settings.schedule_only);
  out.setPriority(settings.priority);
  out.setOwnStream(settings.own_stream);
}

std::chrono::nanoseconds read_duration(uint64_t nanoseconds) {
  constexpr uint64_t kLongestDuration = uint64_t{1} << 61;  // 73 years, which no clock overflows on.
  return std::chrono::nanoseconds(std::min(nanoseconds, kLongestDuration));
}

RunSettings read_settings(wire::Message::Submit::Reader in) {
  return {read_duration(in.getTimeoutNanos()), in.getPriority(), in.getOwnStream(), in.getScheduleOnly()};
}

Error past_deadline(std::chrono::nanoseconds timeout) {
  const double seconds = std::chrono::duration<double>(timeout).count();
  return {ErrorKind::kTimedOut, fmt::format("the run passed its deadline of {:g} s", seconds)};
}

void send_request(const ActorRef& actor, RunId run, const std::shared_ptr<Request>& request,
                  const RunSettings& settings) {
  if (settings.cancel.stop_requested())
    return request->finish(failure(ErrorKind::kCancelled, "the run was cancelled before it began"));
  // Copied first: once the request has gone it may be answered, and its sender be no more.
  const std::stop_token token = settings.cancel;
  ActorRef receiver = actor;
  receiver.send(SubmitMessage::make(run, request, [&](auto submit) { write_settings(submit, settings); }));
  // Only now would the actor know which run is meant.
  cancel_on_stop(request->on_cancel, token, std::move(receiver), run);
}

Result<Tensor> tensor_in_buffer(std::span<std::byte> buffer, const Port& output, const TensorType& type,
                                size_t bytes) {
  if (buffer.size() < bytes) {
    return invalid("the buffer for output '{}' has {} bytes, and its {} needs {}", printable(output.name),
                   buffer.size(), to_string(type), bytes);
  }
  if (reinterpret_cast<uintptr_t>(buffer.data()) % size_of(type.dtype) != 0)
    return invalid("the buffer for output '{}' is not aligned for {}", printable(output.name),
                   name_of(type.dtype));
  return Tensor(type, buffer.data());
}

}  // namespace cuelight
