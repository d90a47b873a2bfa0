#include "cuelight/actors/cluster/preview.h"

#include <fmt/format.h>

#include "cuelight/actors/cluster/offer.h"
#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/link/linked_actor.h"

namespace cuelight {
namespace {

// Adds to `faults` for each worker that is left out.
std::vector<Host> gather_hosts(Runtime::State& runtime, const LoadDeadline& deadline,
                               std::vector<std::string>& faults) {
  const std::vector<std::string>& addresses = runtime.cluster->workers;
  const std::vector<Result<Frame>> replies = query_workers(
      runtime, addresses, make_frame({}, [](auto out) { out.setHello(random_token()); }), deadline);
  std::vector<Offer> offers;
  std::vector<Host> hosts;
  for (size_t index = 0; index < addresses.size(); ++index) {
    const Result<Offer> offer =
        read_answer(addresses[index], replies[index], [&](auto message) -> Result<Offer> {
          CUELIGHT_ASSIGN(Offer read, read_offer(message, addresses[index]));
          const auto duplicate = std::ranges::find(offers, read.epoch, &Offer::epoch);
          return duplicate == offers.end() ? Result<Offer>(std::move(read)) : same_worker(*duplicate);
        });
    offer ? hosts.push_back(offers.emplace_back(*offer).host) : faults.push_back(offer.error().message);
  }
  return hosts;
}

}  // namespace

Result<std::vector<PartInfo>> preview_parts(Runtime::State& runtime, const Plan& plan,
                                            std::span<const NamedTensor> inputs, Spread spread,
                                            const LoadDeadline& deadline) {
  CUELIGHT_ASSIGN(const Feeds feeds, match_inputs(*plan.graph, inputs));
  CUELIGHT_ASSIGN(const Signature signature, signature_of(feeds, find_shape_inputs(*plan.graph)));
  std::vector<std::string> faults;
  const std::vector<Host> hosts = gather_hosts(runtime, deadline, faults);
  CUELIGHT_TRY(deadline.check());

  std::vector<PartInfo> parts;
  const size_t at_once = spread == Spread::kSplit ? hosts.size() : 1;
  for (size_t first = 0; first < hosts.size(); first += at_once) {
    const Result<Partition> cut =
        partition(plan, std::span(hosts).subspan(first, at_once), runtime.device->target(), &signature);
    if (cut) std::ranges::transform(cut->parts, std::back_inserter(parts), &Part::info);
    if (!cut) faults.push_back(cut.error().message);
  }
  if (parts.empty()) return unavailable("{}", fmt::join(faults, "; "));
  for (const std::string& fault : faults) runtime.log.write(LogLevel::kWarning, "left out: {}", fault);
  return parts;
}

}  // namespace cuelight
