#include "cuelight/actors/cluster/preview.h"

#include <fmt/format.h>

#include "cuelight/actors/cluster/link_costs.h"
#include "cuelight/actors/cluster/offer.h"
#include "cuelight/actors/cluster/worker_query.h"
#include "cuelight/actors/link/linked_actor.h"

namespace cuelight {
namespace {

// Adds to `faults` for each worker that is left out.
std::vector<Offer> gather_offers(Runtime::State& runtime, const LoadDeadline& deadline,
                                 std::vector<std::string>& faults) {
  const std::vector<std::string>& addresses = runtime.cluster->workers;
  const std::vector<Result<Frame>> replies = query_workers(
      runtime, addresses, make_frame({}, [](auto out) { out.setHello(random_token()); }), deadline);
  std::vector<Offer> offers;
  for (size_t index = 0; index < addresses.size(); ++index) {
    const Result<Offer> offer =
        read_answer(addresses[index], replies[index], [&](auto message) -> Result<Offer> {
          CUELIGHT_ASSIGN(Offer read, read_offer(message, addresses[index]));
          const auto duplicate = std::ranges::find(offers, read.epoch, &Offer::epoch);
          return duplicate == offers.end() ? Result<Offer>(std::move(read)) : same_worker(*duplicate);
        });
    offer ? offers.push_back(*offer) : faults.push_back(offer.error().message);
  }
  return offers;
}

Result<Partition> preview_shards(Runtime::State& runtime, const Plan& plan, std::span<const Host> hosts,
                                 const ShardOptions& options, const Signature& signature,
                                 const LoadDeadline& deadline) {
  CUELIGHT_TRY(check_shard_options(options));
  LinkCosts links(options, *runtime.device);
  for (size_t next = 1; next < hosts.size() && links.are_measured(); ++next) {
    const std::string& asked = hosts[next - 1].name;
    const Result<Frame> reply =
        query_workers(runtime, {&asked, 1}, links.question(hosts[next].name), deadline)[0];
    CUELIGHT_TRY(read_answer(asked, reply, [&](auto message) -> Status {
      const Status measured = links.take(message);
      return measured ? measured : within("it cannot reach " + hosts[next].name, measured.error());
    }));
  }
  return shard_model(plan, hosts, runtime.device->target(), links.setting(), &signature);
}

}  // namespace

Result<std::vector<PartInfo>> preview_parts(Runtime::State& runtime, const Plan& plan,
                                            std::span<const NamedTensor> inputs, const ModelOptions& options,
                                            const LoadDeadline& deadline) {
  CUELIGHT_ASSIGN(const Feeds feeds, match_inputs(*plan.graph, inputs));
  CUELIGHT_ASSIGN(const Signature signature, signature_of(feeds, find_shape_inputs(*plan.graph)));
  std::vector<std::string> faults;
  const Spread spread = options.placement;
  std::vector<Offer> offers = gather_offers(runtime, deadline, faults);
  if (spread == Spread::kShard) std::ranges::sort(offers, {}, &Offer::epoch);  // As a deployment does.
  std::vector<Host> hosts;
  std::ranges::transform(offers, std::back_inserter(hosts), &Offer::host);
  CUELIGHT_TRY(deadline.check());

  std::vector<PartInfo> parts;
  const size_t at_once = spread == Spread::kReplicate ? 1 : hosts.size();
  for (size_t first = 0; first < hosts.size(); first += at_once) {
    const Result<Partition> cut =
        spread == Spread::kShard
            ? preview_shards(runtime, plan, hosts, options.shard, signature, deadline)
            : partition(plan, std::span(hosts).subspan(first, at_once), runtime.device->target(), &signature);
    if (cut) std::ranges::transform(cut->parts, std::back_inserter(parts), &Part::info);
    if (!cut) faults.push_back(cut.error().message);
  }
  if (parts.empty()) return unavailable("{}", fmt::join(faults, "; "));
  for (const std::string& fault : faults) runtime.log.write(LogLevel::kWarning, "left out: {}", fault);
  return parts;
}

}  // namespace cuelight
