#include "cuelight/actors/cluster/placer.h"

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

Placer::Placer(const Plan& plan, Spread spread, const ShardOptions& options, const Device& device)
    : plan_(plan),
      target_(device.target()),
      may_shard_(spread == Spread::kShard || (spread == Spread::kSplit && is_mostly_one_loop(*plan.graph))),
      options_(options),
      setting_{.link_kind = options.assumed_link ? "assumed" : "",
               .link = options.assumed_link.value_or(LinkCost()),
               .instruction_set = device.instruction_set(),
               .is_for_split = spread == Spread::kSplit} {}

Result<Partition> Placer::place(std::span<const Host> hosts, const Signature* measured) const {
  return may_shard_ ? shard_model(plan_, hosts, target_, setting_, measured)
                    : partition(plan_, hosts, target_, measured);
}

Frame Placer::question(const std::string& address) const {
  return make_frame({}, [&](auto out) {
    out.initMeasureLink().setAddress(to_wire(address));
    out.getMeasureLink().setSharesMemory(options_.shares_memory);
  });
}

Status Placer::take(wire::Message::Reader answer) {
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
  setting_.is_one_host = setting_.link_kind != "TLS";
  return {};
}

}  // namespace cuelight
