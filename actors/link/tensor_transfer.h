#pragma once

#include "cuelight/actors/link/backlog.h"
#include "cuelight/actors/link/linked_actor.h"

namespace cuelight {

// A tensor on its way to a port in another process.
struct TensorTransfer {
  uint32_t port = 0;
  Tensor tensor;
  bool is_known = false;
  bool has_data = true;  // Only a run that asks for the schedule alone may go without.
};

// Returns the payload.
std::vector<Tensor> write_transfers(wire::Message::Remote::Builder out,
                                    std::span<const TensorTransfer> transfers);
// Each port is below `port_count`.
Result<std::vector<TensorTransfer>> read_transfers(const LinkMessage& incoming, size_t port_count);

// Sends what `fill` writes, with the transfers, as a message about that attempt, which is also its tag.
template <class Fill>
void send_transfers(const Link& link, uint64_t attempt, std::span<const TensorTransfer> transfers, Fill fill,
                    const Backlog* backlog = nullptr) {
  const auto payload = std::make_shared<Payload>(std::vector<Tensor>(), attempt);
  const auto fill_all = [&](wire::Message::Builder out) {
    auto remote = out.initRemote();
    remote.setAttempt(attempt);
    payload->tensors = write_transfers(remote, transfers);
    fill(out);
  };
  Frame frame = payload_frame(fill_all, payload);
  if (backlog) backlog->count(*payload);
  link.actor().send(std::move(frame));
}

}  // namespace cuelight
