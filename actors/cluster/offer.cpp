#include "cuelight/actors/cluster/offer.h"

#include "cuelight/actors/cuelight.h"

namespace cuelight {

Result<Offer> read_offer(wire::Message::Reader message, const std::string& address) {
  if (message.isDraining()) return unavailable("it is draining");
  if (!message.isOffer())
    return invalid("it answered with '{}', and not with an offer", variant_name(message));
  const wire::Offer::Reader in = message.getOffer();
  return Offer{{address, std::clamp(in.getCores(), 1, RuntimeOptions::kMaxThreads), in.getRoomBytes(),
                from_wire(in.getDevice()), from_wire(in.getInstructionSet())},
               in.getEpoch(),
               in.getPartId(),
               std::chrono::nanoseconds(in.getClockNanos())};
}

Failure same_worker(const Offer& first) { return invalid("it is the same worker as {}", first.host.name); }

}  // namespace cuelight
