#include "cuelight/runtime/compiler/shards/share_chooser.h"

#include <numeric>

#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/compiler/prepare/gears.h"
#include "cuelight/runtime/compiler/shards/branches.h"
#include "cuelight/runtime/compiler/winograd.h"
#include "cuelight/runtime/decoding/group_query_decoder.h"

namespace cuelight {
namespace {

constexpr int64_t kColumnUnit = 16;  // The widest vector.
// Dividing a table saves no time. It is worth an exchange if it is more than this part of the weights.
constexpr size_t kLargeTablesInAModel = 16;

// The target's rates only have to rank steps. Against a link they must be right, and large products are
// faster.
constexpr double kSpeedOfLargeProducts = 2;
constexpr double kSpeedOfWinograd = 2.5;

// What no schedule can have ahead of its run. A node that might be folded needs all its weights.
Table<ValueId, bool> find_run_time_values(const Graph& graph) {
  Table<ValueId, bool> is_run_time(graph.values.size());
  const auto note = [&](ValueId value) {
    if (value != kNoValue) is_run_time[value] = !graph.values[value].decides_shape;
  };
  for (const GraphPort& input : graph.inputs) {
    if (!input.port.has_default) note(input.value);
  }
  for (const Node& node : graph.nodes) {
    for (const Body& body : node.bodies) std::ranges::for_each(body.inputs, note);
  }
  for (const Node& node : graph.nodes) {
    const auto is_read = [&](ValueId input) { return input != kNoValue && is_run_time[input]; };
    if (reads_data(node) && std::ranges::any_of(node.inputs, is_read))
      std::ranges::for_each(node.outputs, note);
  }
  return is_run_time;
}

}  // namespace

ShareChooser::ShareChooser(const Plan& plan, const Target& target, bool knows_kernels)
    : plan_(plan),
      graph_(*plan.graph),
      target_(target),
      knows_kernels_(knows_kernels),
      is_decoder_(!plan.options.states.empty() || !find_cache_ports(graph_).empty()),
      weight_bytes_(resident_weight_bytes(graph_)),
      is_sized_(graph_.nodes.size()),
      products_(graph_.nodes.size()) {
  target_.multiply_adds_per_nanosecond *= kSpeedOfLargeProducts;
  find_sizes();
  find_products();
  check_convolutions();
}

void ShareChooser::find_sizes() {
  if (has_stages(graph_)) {
    if (!staging_.emplace(plan_).opening()) return;
    stage_ = &staging_->stages()[*staging_->opening()];
  }
  const Plan& plan = stage_ ? stage_->plan : plan_;
  // Most of a decoder's runs are of one token.
  for (const Feeds& feeds :
       assumed_feeds(graph_, is_decoder_ ? kLeastSizes : kLikelySizes, largest_gear(plan_))) {
    Result<Signature> signature = signature_of(feeds, find_shape_inputs(graph_));
    if (!signature) continue;
    if (stage_) signature = staging_->for_opening(*signature);
    Result<FusedFlow> fused = make_fused_flow(plan, *signature, target_);
    if (!fused) continue;
    Result<Costs> costs = costs_at(plan, *signature, target_);
    if (!costs) continue;
    const Dataflow& flow = sized_.emplace(SizedNodes{plan, std::move(*fused), std::move(*costs)}).fused.flow;
    for (const NodeId node : plan.graph->nodes.ids()) is_sized_[whole(node)] = true;
    for (const OperationId id : flow.operations().ids()) {
      if (flow[id].nodes.empty()) continue;
      if (flow.node(id).op == "Conv" &&
          may_take_winograd(flow.node(id), flow.shape(flow[id].inputs[ConvInput::kWeights])))
        sized_->costs.nanoseconds[flow[id].main] /= kSpeedOfWinograd;
      if (const auto heads = attention_heads(flow, id)) head_sizes_[heads->count * heads->size] = heads->size;
    }
    return;
  }
}

void ShareChooser::find_products() {
  const CutConstraints constraints(graph_);
  const Table<ValueId, bool> is_run_time = find_run_time_values(graph_);
  for (const NodeId id : graph_.nodes.ids()) {
    const Node& node = graph_.nodes[id];
    std::optional<DivisibleProduct> product = divisible_product(graph_, node);
    if (!product || (product->is_convolution && !is_sized_[id])) continue;
    const ValueId input = node.inputs[product->input];
    // The fusion of a quantised unit may read the weights.
    if (!is_run_time[input] || constraints.is(constraints.producer(input), {"DequantizeLinear"})) continue;
    const auto is_weight = [&](const auto& weight) {
      return constraints.is_weight(node.inputs[weight.slot]);
    };
    if (std::ranges::all_of(product->weights, is_weight)) products_[id] = std::move(product);
  }
}

// A shard folds the scales that follow a convolution without reading the filters, so the whole must allow it.
void ShareChooser::check_convolutions() {
  if (!sized_) return;
  const Dataflow& flow = sized_->fused.flow;
  const CutConstraints constraints(flow.graph());
  for (const Operation& operation : flow.operations()) {
    if (!constraints.is(operation.main, {"Conv"})) continue;
    const NodeId next = constraints.follower(operation.main);
    const auto is_constant = [&](ValueId value) { return value != kNoValue && flow.fact(value).data; };
    const bool has_scales = constraints.is(next, {"BatchNormalization", "Mul", "Add"}) &&
                            std::ranges::any_of(flow.graph().nodes[next].inputs, is_constant);
    const bool has_folded =
        operation.inputs.size() > ConvInput::kScale && operation.inputs[ConvInput::kScale] != kNoValue;
    if (has_scales && !has_folded && plan_.options.fuse) products_[whole(operation.main)].reset();
  }
}

size_t ShareChooser::weight_bytes_of(NodeId id) const {
  size_t bytes = 0;
  for (const ValueId input : graph_.nodes[id].inputs)
    bytes += input == kNoValue ? 0 : resident_bytes(graph_.values[input]);
  return bytes;
}

double ShareChooser::unsized_nanoseconds(NodeId id) const {
  const size_t bytes = rule_of(graph_.nodes[id]).multiply_adds ? weight_bytes_of(id) : 0;
  return target_.nanoseconds_per_step + static_cast<double>(bytes) / target_.bytes_per_nanosecond;
}

bool ShareChooser::is_large_table(NodeId id) const {
  return products_[id] && products_[id]->is_lookup &&
         weight_bytes_of(id) > weight_bytes_ / kLargeTablesInAModel;
}

double ShareChooser::nanoseconds() const {
  double sum = sized_ ? std::reduce(sized_->costs.nanoseconds.begin(), sized_->costs.nanoseconds.end()) : 0;
  for (const NodeId id : graph_.nodes.ids()) sum += is_sized_[id] ? 0 : unsized_nanoseconds(id);
  return sum;
}

size_t ShareChooser::arena_bytes() const {
  return sized_ && !sized_->costs.arena_bytes.empty() ? std::ranges::max(sized_->costs.arena_bytes) : 0;
}

Bounds ShareChooser::bounds_for(NodeId id, const ShardCosts& shards) const {
  const DivisibleProduct& product = *products_[id];
  const auto head_size = head_sizes_.find(product.columns);
  const bool makes_heads = head_size != head_sizes_.end() && !product.is_convolution;
  const int64_t unit = makes_heads ? head_size->second : kColumnUnit;
  if (product.columns < 2 * unit || (product.is_lookup && !is_large_table(id))) return {};
  Bounds bounds = shards.divide(product.columns, unit);
  if (!product.is_convolution) return bounds;
  const Value& weights = graph_.values[graph_.nodes[id].inputs[ConvInput::kWeights]];
  const Tensor& filters = weights.widened ? *weights.widened : *weights.constant;
  if (element_count(std::span(filters.shape()).subspan(2)) == 1) return bounds;
  const bool can_tell = knows_kernels_ && target_.divide_filters && filters.dtype() == DType::kFloat32;
  return can_tell ? target_.divide_filters(filters, std::move(bounds)) : Bounds();
}

ShardDistribution ShareChooser::distribute(const ShareChoice& choice, const ShardCosts& shards) const {
  return {sized_->fused,
          [&](NodeId node) -> const NodeShares& { return choice.shares[whole(node)]; },
          {.count = shards.count()}};
}

// Operations that pass shares to each other pay for their exchanges together.
void ShareChooser::drop_unprofitable(const ShardCosts& shards, ShareChoice& choice) const {
  const Dataflow& flow = sized_->fused.flow;
  const ShardDistribution distribution = distribute(choice, shards);
  Table<OperationId, OperationId> leaders(flow.operations().size());
  const auto leader_of = [&](OperationId id) {
    while (leaders[id] != id) id = leaders[id] = leaders[leaders[id]];
    return id;
  };
  Table<OperationId, double> gains(leaders.size());
  for (const OperationId id : distribution.order()) {
    leaders[id] = id;
    if (!distribution[id]) continue;
    const double work = sized_->costs.nanoseconds[flow[id].main];
    const ValueId output = flow[id].outputs[0];
    gains[id] = shards.repeated(work) - shards.divided(work, distribution[id]->output.bounds);
    if (!distribution.receivers_of(output).empty())
      gains[id] -= shards.all_gather(flow.fact(output).type.byte_size());
    for (size_t slot = 0; slot < flow[id].inputs.size(); ++slot) {
      if (!distribution.reads_own_share(id, slot)) continue;
      const OperationId other = leader_of(distribution.writer_of(flow[id].inputs[slot]));
      if (other != id) gains[leaders[other] = id] += gains[other];
    }
  }
  for (const OperationId id : distribution.order()) {
    const NodeId node = whole(flow[id].main);
    if (gains[leader_of(id)] <= 0 && !is_large_table(node)) choice.shares[node] = {};
  }
}

void ShareChooser::add_branches(const ShardCosts& shards, ShareChoice& choice) const {
  Table<NodeId, NodeShares> owned(sized_->plan.graph->nodes.size());
  assign_branches(sized_->fused.flow, sized_->fused.retyped.outputs, distribute(choice, shards),
                  sized_->costs, shards, owned);
  for (const NodeId node : owned.ids()) {
    if (owned[node].owner) choice.shares[whole(node)] = owned[node];
  }
}

// A weight is divided only if all its readers want the same share. Without that, a product is not divided.
void ShareChooser::settle_weights(ShareChoice& choice) const {
  for (const NodeId id : graph_.nodes.ids())
    choice.shares[id].divides_weights = products_[id] && choice.shares[id] != NodeShares();
  const auto weight_axis = [&](NodeId id, size_t slot) {
    if (!choice.shares[id].divides_weights) return Division::kNoAxis;
    const auto found = std::ranges::find(products_[id]->weights, slot, &DivisibleProduct::Weight::slot);
    return found == products_[id]->weights.end() ? Division::kNoAxis : found->axis;
  };
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    Table<ValueId, bool> stays_whole(graph_.values.size());
    for (const GraphPort& output : graph_.outputs) stays_whole[output.value] = true;
    std::unordered_map<ValueId, std::pair<int64_t, NodeShares>> wanted;
    for (const NodeId id : graph_.nodes.ids()) {
      const std::vector<ValueId>& inputs = graph_.nodes[id].inputs;
      for (size_t slot = 0; slot < inputs.size(); ++slot) {
        if (inputs[slot] == kNoValue || !graph_.values[inputs[slot]].constant) continue;
        const std::pair own(weight_axis(id, slot), choice.shares[id]);
        if (own.first == Division::kNoAxis || wanted.try_emplace(inputs[slot], own).first->second != own)
          stays_whole[inputs[slot]] = true;
      }
    }
    for (const NodeId id : graph_.nodes.ids()) {
      NodeShares& shares = choice.shares[id];
      const auto is_whole = [&](const auto& weight) {
        return stays_whole[graph_.nodes[id].inputs[weight.slot]];
      };
      if (!shares.divides_weights || std::ranges::none_of(products_[id]->weights, is_whole)) continue;
      shares = {.owner = shares.owner};
      has_changed = true;
    }
  }
}

void ShareChooser::add_unsized_loads(const ShardCosts& shards, ShareChoice& choice) const {
  for (const NodeId id : graph_.nodes.ids()) {
    if (is_sized_[id]) continue;
    const Division division{0, choice.shares[id].bounds};
    const bool is_divided = !division.bounds.empty();
    const size_t bytes = is_divided ? products_[id]->columns * sizeof(float) : 0;
    for (uint32_t shard = 0; shard < shards.count(); ++shard) {
      ShardLoad& load = choice.loads[shard];
      const double work = unsized_nanoseconds(id) * (is_divided ? division.fraction_on(shard) : 1);
      load.computing += work;
      load.end += is_divided ? shards.divided_reading(unsized_nanoseconds(id), division.bounds) +
                                   shards.all_gather(bytes)
                             : work / shards.cores_of(shard);
      load.sends += is_divided;
      load.sent_bytes += is_divided ? division.size_on(shard) * sizeof(float) * (shards.count() - 1) : 0;
    }
  }
}

ShareChoice ShareChooser::choose(const ShardCosts& shards, bool all) const {
  ShareChoice choice{Table<NodeId, NodeShares>(graph_.nodes.size()), std::vector<ShardLoad>(shards.count())};
  for (const NodeId id : graph_.nodes.ids()) {
    Bounds bounds = products_[id] ? bounds_for(id, shards) : Bounds();
    if (bounds.empty()) continue;
    const double work = unsized_nanoseconds(id);
    if (all || is_sized_[id] || is_large_table(id) ||
        shards.repeated(work) >
            shards.divided_reading(work, bounds) + shards.all_gather(bounds.back() * sizeof(float)))
      choice.shares[id].bounds = std::move(bounds);
  }
  if (sized_) {
    const Dataflow& flow = sized_->fused.flow;
    for (const OperationId id : flow.operations().ids()) {
      const auto heads = flow[id].nodes.empty() ? std::nullopt : attention_heads(flow, id);
      if (heads && heads->count > 1)
        choice.shares[whole(flow[id].main)].bounds = shards.divide(heads->count, 1);
    }
    if (!all) drop_unprofitable(shards, choice);
    if (!all && !is_decoder_) add_branches(shards, choice);
  }
  settle_weights(choice);
  if (sized_)
    choice.loads = estimate_run(sized_->fused.flow, distribute(choice, shards), sized_->costs, shards);
  add_unsized_loads(shards, choice);
  return choice;
}

}  // namespace cuelight
