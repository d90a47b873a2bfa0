#include "cuelight/runtime/compiler/shards/estimate.h"

#include <cmath>
#include <numeric>

namespace cuelight {
namespace {

// Of a message's latency, what its sender spends on it.
constexpr double kSenderShareOfLatency = 0.25;

}  // namespace

ShardCosts::ShardCosts(std::vector<int> cores, const LinkCost& link, bool is_one_host, const Target& target)
    : cores_(std::move(cores)),
      latency_(link.latency_seconds * 1e9),
      bytes_per_nanosecond_(link.bytes_per_second / 1e9),
      is_one_host_(is_one_host),
      target_(target) {}

Bounds ShardCosts::divide(int64_t size, int64_t unit) const {
  const int64_t all = std::accumulate(cores_.begin(), cores_.end(), 0);
  Bounds bounds{0};
  for (int64_t before = 0; const int cores : cores_)
    bounds.push_back((size / unit * (before += cores) + all / 2) / all * unit);
  bounds.back() = size;
  return bounds;
}

double ShardCosts::repeated(double nanoseconds) const { return nanoseconds / std::ranges::min(cores_); }

double ShardCosts::divided(double nanoseconds, const Bounds& bounds) const {
  const Division division{0, bounds};
  double longest = 0;
  for (uint32_t shard = 0; shard < count(); ++shard)
    longest = std::max(longest, nanoseconds * division.fraction_on(shard) / cores_[shard]);
  return longest;
}

double ShardCosts::at_sender(double bytes) const {
  return target_.nanoseconds_per_step + kSenderShareOfLatency * latency_ + bytes / bytes_per_nanosecond_ / 2;
}

double ShardCosts::in_flight() const { return (1 - kSenderShareOfLatency) * latency_; }

double ShardCosts::at_receiver(double bytes) const {
  return target_.nanoseconds_per_step + bytes / bytes_per_nanosecond_ / 2;
}

double ShardCosts::all_gather(size_t bytes) const {
  const double share = static_cast<double>(bytes) / count();
  return (count() - 1) * (at_sender(share) + at_receiver(share)) + in_flight() + copy(share);
}

std::vector<ShardLoad> estimate_run(const Dataflow& flow, const ShardDistribution& distribution,
                                    const Costs& costs, const ShardCosts& shards) {
  std::vector<ShardLoad> loads(shards.count());
  std::map<std::pair<uint32_t, ValueId>, double> arrivals;  // Of what a shard has yet to receive.
  const auto receive = [&](uint32_t shard, ValueId value) {
    const auto arrival = arrivals.extract({shard, value});
    if (!arrival) return;
    const auto bytes = static_cast<double>(flow.fact(value).type.byte_size());
    const double own = bytes * distribution.division_of(value)->fraction_on(shard);
    loads[shard].end =
        std::max(loads[shard].end, arrival.mapped()) + shards.at_receiver(bytes - own) + shards.copy(own);
  };
  const auto send = [&](ValueId value) {
    const std::vector<uint32_t> receivers = distribution.receivers_of(value);
    double arrival = 0;
    for (uint32_t shard = 0; shard < shards.count() && !receivers.empty(); ++shard) {
      const double bytes = static_cast<double>(flow.fact(value).type.byte_size()) *
                           distribution.division_of(value)->fraction_on(shard);
      const size_t others = receivers.size() - std::ranges::binary_search(receivers, shard);
      if (bytes == 0 || others == 0) continue;
      ShardLoad& load = loads[shard];
      load.end += static_cast<double>(others) * shards.at_sender(bytes);
      load.sends += 1;
      load.sent_bytes += others * std::llround(bytes);
      arrival = std::max(arrival, load.end + shards.in_flight());
    }
    for (const uint32_t shard : receivers) arrivals[{shard, value}] = arrival;
  };

  for (const OperationId id : distribution.order()) {
    const Operation& operation = flow[id];
    for (uint32_t shard = 0; shard < shards.count(); ++shard) {
      if (!distribution.runs_on(id, shard)) continue;
      for (size_t slot = 0; slot < operation.inputs.size(); ++slot) {
        if (operation.inputs[slot] != kNoValue && !distribution.reads_own_share(id, slot))
          receive(shard, distribution.source_of(operation.inputs[slot]));
      }
      const double work = costs.nanoseconds[operation.main] *
                          (distribution[id] ? distribution[id]->output.fraction_on(shard) : 1);
      loads[shard].computing += work;
      loads[shard].end += work / shards.cores_of(shard);
    }
    for (const ValueId output : operation.outputs) {
      if (output != kNoValue) send(output);
    }
  }
  while (!arrivals.empty()) std::apply(receive, std::pair(arrivals.begin()->first));  // The model's outputs.
  return loads;
}

}  // namespace cuelight
