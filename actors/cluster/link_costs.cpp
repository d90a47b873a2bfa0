#include "cuelight/actors/cluster/link_costs.h"

#include <cmath>

namespace cuelight {
namespace {

bool is_possible(const LinkCost& cost) {
  return std::isfinite(cost.latency_seconds) && cost.latency_seconds >= 0 && cost.bytes_per_second > 0;
}

}  // namespace

Status check_shard_options(const ShardOptions& options) {
  if (!options.assumed_link || is_possible(*options.assumed_link)) return {};
  return invalid("an assumed link needs a latency of 0 or more, and a bandwidth of more than 0");
}

LinkCosts::LinkCosts(const ShardOptions& options, const Device& device)
    : options_(options),
      setting_{options.assumed_link ? "assumed" : "", options.assumed_link.value_or(LinkCost()),
               device.instruction_set()} {}

Frame LinkCosts::question(const std::string& address) const {
  return make_frame({}, [&](auto out) {
    out.initMeasureLink().setAddress(to_wire(address));
    out.getMeasureLink().setSharesMemory(options_.shares_memory);
  });
}

Status LinkCosts::take(wire::Message::Reader answer) {
  if (!answer.isLinkMeasured()) return invalid("it answered with '{}'", variant_name(answer));
  CUELIGHT_TRY(read_status(answer.getLinkMeasured()));
  const wire::LinkCost::Reader in = answer.getLinkMeasured().getCost();
  const LinkCost cost{in.getLatencySeconds(), in.getBytesPerSecond()};
  if (!is_possible(cost)) return invalid("it has measured an impossible link");
  LinkCost& worst = setting_.link;
  if (setting_.link_kind.empty()) worst = cost;
  worst = {std::max(worst.latency_seconds, cost.latency_seconds),
           std::min(worst.bytes_per_second, cost.bytes_per_second)};
  if (setting_.link_kind != "TLS") setting_.link_kind = in.getSharesMemory() ? "shared memory" : "TLS";
  return {};
}

}  // namespace cuelight
