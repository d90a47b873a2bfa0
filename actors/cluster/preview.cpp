#include "cuelight/actors/cluster/preview.h"

#include <fmt/format.h>

#include "cuelight/actors/cluster/placer.h"
#include "cuelight/actors/cluster/worker_query.h"

namespace cuelight {
namespace {

Status measure_links(Runtime::State& runtime, Placer& placer, std::span<const Host> hosts,
                     const LoadDeadline& deadline) {
  for (size_t next = 1; next < hosts.size() && placer.measures_links(); ++next) {
    const std::string& asked = hosts[next - 1].name;
    const Result<Frame> reply =
        query_workers(runtime, {&asked, 1}, placer.question(hosts[next].name), deadline)[0];
    CUELIGHT_TRY(read_answer(asked, reply, [&](auto message) -> Status {
      const Status measured = placer.take(message);
      return measured ? measured : within("it cannot reach " + hosts[next].name, measured.error());
    }));
  }
  return {};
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
  CUELIGHT_TRY(check_shard_options(options.shard));
  Placer placer(plan, spread, options.shard, *runtime.device);
  placer.sort(offers, &Offer::epoch);
  std::vector<Host> hosts;
  std::ranges::transform(offers, std::back_inserter(hosts), &Offer::host);
  CUELIGHT_TRY(deadline.check());
  CUELIGHT_TRY(measure_links(runtime, placer, hosts, deadline));

  std::vector<PartInfo> parts;
  const size_t at_once = spread == Spread::kReplicate ? 1 : hosts.size();
  for (size_t first = 0; first < hosts.size(); first += at_once) {
    const Result<Partition> cut = placer.place(std::span(hosts).subspan(first, at_once), &signature);
    if (cut) std::ranges::transform(cut->parts, std::back_inserter(parts), &Part::info);
    if (!cut) faults.push_back(cut.error().message);
  }
  if (parts.empty()) return unavailable("{}", fmt::join(faults, "; "));
  for (const std::string& fault : faults) runtime.log.write(LogLevel::kWarning, "left out: {}", fault);
  return parts;
}

}  // namespace cuelight
