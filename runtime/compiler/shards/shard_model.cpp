#include "cuelight/runtime/compiler/shards/shard_model.h"

#include <numeric>
#include <set>

#include "cuelight/runtime/compiler/parts/extract.h"
#include "cuelight/runtime/compiler/shards/share_chooser.h"
#include "cuelight/runtime/stages/slices.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// The estimates are rough, and fewer workers fail less often.
constexpr double kLeastShardGain = 1.1;

struct WeightRange {
  int64_t axis = 0;
  int64_t first = 0;
  int64_t count = 0;

  auto operator<=>(const WeightRange&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

std::map<ValueId, WeightRange> own_weight_ranges(const Graph& graph,
                                                 const ShardDistribution::SharesOf& shares_of,
                                                 const ShardPlace& place) {
  std::map<ValueId, WeightRange> ranges;
  for (const NodeId id : graph.nodes.ids()) {
    const NodeShares& shares = shares_of(id);
    if (!shares.divides_weights) continue;
    const Division division =
        shares.owner ? Division::owned_by(*shares.owner, place.count) : Division{0, shares.bounds};
    const DivisibleProduct product = *divisible_product(graph, graph.nodes[id]);
    for (const auto& [slot, axis] : product.weights) {
      const ValueId weight = graph.nodes[id].inputs[slot];
      const int64_t unit = graph.values[weight].constant->shape()[axis] / division.bounds.back();
      ranges[weight] = {axis, division.bounds[place.index] * unit, division.size_on(place.index) * unit};
    }
  }
  return ranges;
}

size_t own_weight_bytes(const Graph& graph, const Table<ValueId, ValueId>& holders, const ShareChoice& choice,
                        const ShardPlace& place) {
  const auto ranges = own_weight_ranges(
      graph, [&](NodeId id) -> const NodeShares& { return choice.shares[id]; }, place);
  std::set<std::pair<ValueId, std::optional<WeightRange>>> counted;
  size_t bytes = 0;
  for (const ValueId id : graph.values.ids()) {
    const Value& value = graph.values[id];
    const auto found = ranges.find(id);
    const auto range = found == ranges.end() ? std::nullopt : std::optional(found->second);
    if (!value.constant || !counted.emplace(holders[id], range).second) continue;
    bytes += range ? resident_bytes(value) / value.constant->shape()[range->axis] * range->count
                   : resident_bytes(value);
  }
  return bytes;
}

// Repeated nodes must give every shard the same bits, so these are CPUs of one kind: the kind with most
// cores. Those with more cores come first.
std::vector<size_t> hosts_of_one_kind(std::span<const Host> hosts) {
  std::map<std::string, int> cores;
  for (const Host& host : hosts) cores[host.instruction_set] += host.device == "cpu" ? host.cores : 0;
  const std::string kind =
      std::ranges::max_element(cores, {}, [](const auto& entry) { return entry.second; })->first;
  std::vector<size_t> chosen;
  for (size_t host = 0; host < hosts.size(); ++host) {
    if (hosts[host].device == "cpu" && hosts[host].instruction_set == kind) chosen.push_back(host);
  }
  std::ranges::stable_sort(chosen, std::greater(), [&](size_t host) { return hosts[host].cores; });
  return chosen;
}

class ShardPlanner {
 public:
  ShardPlanner(const Plan& plan, std::span<const Host> hosts, std::vector<size_t> usable,
               const Target& target, const ShardSetting& setting)
      : plan_(plan),
        hosts_(hosts),
        usable_(std::move(usable)),
        target_(target),
        setting_(setting),
        holders_(first_holders(*plan.graph)),
        chooser_(plan, target, hosts[usable_.front()].instruction_set == setting.instruction_set) {}

  struct Candidate {
    std::vector<size_t> hosts;
    ShareChoice choice;
  };

  double nanoseconds_alone() const { return chooser_.nanoseconds() / hosts_[usable_.front()].cores; }

  // Over 2, 3, 4, 6, 9 and so on of the hosts, and all of them.
  Result<std::optional<Candidate>> quickest_that_fits(bool divides_all) const {
    std::optional<Candidate> best;
    for (size_t count = 2; count <= usable_.size();) {
      CUELIGHT_TRY(check_stop());
      Candidate candidate{{usable_.begin(), usable_.begin() + static_cast<ptrdiff_t>(count)}};
      std::ranges::sort(candidate.hosts);
      std::vector<int> cores;
      for (const size_t host : candidate.hosts) cores.push_back(hosts_[host].cores);
      candidate.choice =
          chooser_.choose({std::move(cores), setting_.link, setting_.is_one_host, target_}, divides_all);
      if ((!best || kLeastShardGain * candidate.choice.nanoseconds() < best->choice.nanoseconds()) &&
          fits(candidate))
        best = std::move(candidate);
      count = count < usable_.size() ? std::min(count + count / 2, usable_.size()) : count + 1;
    }
    return best;
  }

  Partition partition_for(const Candidate& candidate, const ShardInfo& info) const {
    Graph graph = *plan_.graph;
    for (const NodeId id : graph.nodes.ids()) graph.nodes[id].shares = candidate.choice.shares[id];
    const Part whole =
        unsplit({std::make_shared<Graph>(std::move(graph)), plan_.options, {}, plan_.weight_files})
            .parts.front();

    Partition partition;
    const auto count = static_cast<uint32_t>(candidate.hosts.size());
    for (uint32_t shard = 0; shard < count; ++shard) {
      Part& part = partition.parts.emplace_back(whole);
      part.host = candidate.hosts[shard];
      part.plan.options.shard = {shard, count};
      part.info = describe(candidate, *part.plan.options.shard, info);
      for (uint32_t port = 0; port < plan_.graph->inputs.size(); ++port)
        partition.crossings.push_back({{Terminal::kCaller, port}, {shard, port}});
      for (uint32_t port = 0; port < plan_.graph->outputs.size(); ++port) {
        if (shard == 0 || std::ranges::count(plan_.options.states, port, &StatePorts::output) > 0)
          partition.crossings.push_back({{shard, port}, {Terminal::kCaller, port}});
      }
    }
    return partition;
  }

 private:
  bool fits(const Candidate& candidate) const {
    const auto count = static_cast<uint32_t>(candidate.hosts.size());
    for (uint32_t shard = 0; shard < count; ++shard) {
      if (own_weight_bytes(*plan_.graph, holders_, candidate.choice, {shard, count}) +
              chooser_.arena_bytes() >
          hosts_[candidate.hosts[shard]].room_bytes)
        return false;
    }
    return true;
  }

  PartInfo describe(const Candidate& candidate, const ShardPlace& place, ShardInfo info) const {
    const Graph& graph = *plan_.graph;
    const Host& host = hosts_[candidate.hosts[place.index]];
    const ShardLoad& load = candidate.choice.loads[place.index];
    for (const NodeId id : graph.nodes.ids()) {
      const NodeShares& shares = candidate.choice.shares[id];
      if (shares.owner == place.index) info.own_nodes.push_back(graph.nodes[id].name);
      if (!shares.bounds.empty() && Division{0, shares.bounds}.size_on(place.index) > 0)
        info.divided_nodes.push_back(graph.nodes[id].name);
    }
    info.sends = load.sends;
    info.sent_bytes = load.sent_bytes;
    return {.worker = host.name,
            .nodes = graph.nodes.size(),
            .first_node = graph.nodes.front().name,
            .last_node = graph.nodes.back().name,
            .weight_bytes = own_weight_bytes(graph, holders_, candidate.choice, place),
            .work_bytes = chooser_.arena_bytes(),
            .room_bytes = host.room_bytes,
            .share = load.computing / chooser_.nanoseconds(),
            .device = host.device,
            .shard = std::move(info)};
  }

  const Plan& plan_;
  std::span<const Host> hosts_;
  std::vector<size_t> usable_;
  const Target& target_;
  const ShardSetting& setting_;
  Table<ValueId, ValueId> holders_;
  ShareChooser chooser_;
};

// Empty if nothing does.
std::string_view what_forbids_shards(const Graph& graph, size_t usable_hosts) {
  if (usable_hosts < 2)
    return "Sharding needs two workers whose devices are CPUs with the same instruction set.";
  if (graph.nodes.empty()) return "The model computes nothing.";
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.custom_rule != nullptr; }))
    return "The model has a custom operator, which every shard would call.";
  return {};
}

}  // namespace

bool is_mostly_one_loop(const Graph& graph) {
  constexpr size_t kLeastLoopBytes = size_t{1} << 20;  // No link is quick enough for a smaller one.
  const std::unordered_map<BodyId, size_t> bytes = weight_bytes_in_bodies(graph);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.bodies.size() == 1 &&
           bytes.at(node.bodies[0].id) > std::max(bytes.at(kMainGraph) / 2, kLeastLoopBytes);
  });
}

Result<Partition> shard_model(const Plan& plan, std::span<const Host> hosts, const Target& target,
                              const ShardSetting& setting, const Signature* measured) {
  if (hosts.empty()) return partition(plan, hosts, target);
  const auto strongest =
      static_cast<size_t>(std::ranges::max_element(hosts, {}, &Host::cores) - hosts.begin());
  Result<Partition> unsharded =
      partition(plan, setting.is_for_split ? hosts : hosts.subspan(strongest, 1), target, measured);
  if (unsharded && !setting.is_for_split) unsharded->parts.front().host = strongest;

  std::vector<size_t> usable = hosts_of_one_kind(hosts);
  ShardInfo info{.reason = std::string(what_forbids_shards(*plan.graph, usable.size())),
                 .link_kind = setting.link_kind,
                 .link = setting.link};
  if (info.reason.empty()) {
    const ShardPlanner planner(plan, hosts, std::move(usable), target, setting);
    CUELIGHT_ASSIGN(auto best, planner.quickest_that_fits(false));
    CUELIGHT_ASSIGN(auto smallest, planner.quickest_that_fits(true));
    // Dividing all that can be leaves each worker the fewest weights, which is worth a little time.
    const double alone = planner.nanoseconds_alone();
    const double limit =
        best ? std::min(kLeastShardGain * best->choice.nanoseconds(), alone / kLeastShardGain) : 0;
    if (smallest && (smallest->choice.nanoseconds() < limit || (!best && !unsharded)))
      best = std::move(smallest);
    info.seconds_alone = alone / 1e9;
    info.seconds_sharded = best ? best->choice.nanoseconds() / 1e9 : 0;
    const bool is_quicker = best && kLeastShardGain * info.seconds_sharded < info.seconds_alone;
    info.is_sharded = is_quicker || (best && !unsharded);
    info.reason = is_quicker        ? "Sharding is quicker than one worker."
                  : info.is_sharded ? "The model does not fit one worker."
                  : best            ? "Sharding would not be a tenth quicker than one worker."
                                    : "The shards do not fit the workers.";
    if (info.is_sharded) return planner.partition_for(*best, info);
  }
  if (!unsharded && !setting.is_for_split) unsharded = partition(plan, hosts, target, measured);
  CUELIGHT_TRY(unsharded);
  for (Part& part : unsharded->parts) part.info.shard = info;
  return unsharded;
}

Status keep_own_weights(Plan& shard) {
  Graph graph = *shard.graph;
  const auto shares_of = [&](NodeId id) -> const NodeShares& { return graph.nodes[id].shares; };
  std::map<std::tuple<const std::byte*, Shape, DType, WeightRange>, Tensor> copies;
  for (const auto& [id, range] : own_weight_ranges(graph, shares_of, *shard.options.shard)) {
    const Tensor& whole = *shard.graph->values[id].constant;
    const auto [copy, is_new] = copies.try_emplace({whole.data(), whole.shape(), whole.dtype(), range});
    if (is_new) {
      CUELIGHT_ASSIGN(copy->second, slice_of(whole, range.axis, range.first, range.count, check_stop));
    }
    Value& value = graph.values[id];
    value.share = {range.axis, whole.shape()[range.axis]};
    value.constant = copy->second;
    value.widened.reset();
  }
  std::set<const std::byte*> copied;
  for (const auto& [key, copy] : copies) copied.insert(copy.data());
  // They are kept for as long as the model is placed. If no file can be written, they stay in memory.
  if (auto file = spill_weights(graph, [&](const Tensor& weight) { return !copied.contains(weight.data()); }))
    shard.weight_files.push_back(std::move(*file));
  shard.graph = std::make_shared<Graph>(std::move(graph));
  shard.release_weight_pages();
  return {};
}

}  // namespace cuelight
