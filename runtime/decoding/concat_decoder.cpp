#include "cuelight/runtime/decoding/concat_decoder.h"

#include "cuelight/runtime/compiler/compile.h"
#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/decoding/cached_attention.h"
#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight {
namespace {

// Past the lengths at which an axis broadcasts, and within any model's context.
constexpr int64_t kProbedRows = 5;

// TorchScript joins the past to an empty tensor first, which leaves a Concat of one input.
ValueId past_of(const Graph& graph, const Table<ValueId, NodeId>& producers, const Node& concat) {
  const NodeId before = producers[concat.inputs[0]];
  const bool is_copy =
      before != kNoNode && graph.nodes[before].op == "Concat" && graph.nodes[before].inputs.size() == 1;
  return (is_copy ? graph.nodes[before] : concat).inputs[0];
}

// With zeros after each row, up to so many columns.
Result<Tensor> padded_mask(const Tensor& mask, int64_t columns) {
  TensorType type = mask.type();
  const size_t given = std::exchange(type.shape.back(), columns) * size_of(type.dtype);
  CUELIGHT_ASSIGN(Tensor padded, Tensor::allocate(std::move(type)));
  const size_t wanted = columns * size_of(mask.dtype());
  for (size_t row = 0; row < mask.bytes().size() / given; ++row)
    std::fill_n(std::copy_n(mask.data() + row * given, given, padded.mutable_data() + row * wanted),
                wanted - given, std::byte{0});
  return padded;
}

Result<Program> probe_program(const Plan& plan, std::span<const StatePorts> caches, const Feeds& feeds,
                              const TokenShapes& shapes, int64_t past_rows, const Target& target) {
  Signature signature(feeds.size());
  for (size_t port = 0; port < feeds.size(); ++port) {
    if (feeds[port]) signature[port] = Fact{feeds[port]->type()};
  }
  for (const StatePorts& cache : caches) signature[cache.input]->type.shape[2] = past_rows;
  for (const uint32_t port : shapes.masks) {
    Fact& mask = *signature[port];
    mask.type.shape.back() = past_rows + 1;
    CUELIGHT_ASSIGN(const Tensor ones,
                    Tensor::of(mask.type.shape, std::vector<int64_t>(mask.type.size(), 1)));
    CUELIGHT_ASSIGN(mask.data, cast_tensor(ones, mask.type.dtype, target.evaluate));
  }
  return make_program(plan, signature, target);
}

}  // namespace

std::vector<StatePorts> find_concat_caches(const Graph& graph) {
  std::vector<StatePorts> caches;
  const Table<ValueId, NodeId> producers = find_producers(graph);
  for (const Node& node : graph.nodes) {
    const int64_t axis =
        node.op == "Concat" && node.inputs.size() == 2 ? node.attributes.integer("axis", 0) : 0;
    if (axis != 2 && axis != -2) continue;
    const auto input = only_port_of(graph.inputs, past_of(graph, producers, node));
    const auto output = only_port_of(graph.outputs, node.outputs[0]);
    if (input && output) caches.push_back({*input, *output});
  }
  return caches;
}

std::optional<TokenShapes> TokenShapes::of(const Graph& graph, std::span<const StatePorts> caches,
                                           const Feeds& feeds) {
  TokenShapes shapes{.past_rows = feeds[caches[0].input]->shape()[2]};
  if (shapes.past_rows == 0 || shapes.past_rows >= INT32_MAX) return std::nullopt;
  std::vector<bool> is_past(feeds.size());
  for (const StatePorts& cache : caches) is_past[cache.input] = true;
  for (uint32_t port = 0; port < feeds.size(); ++port) {
    shapes.key += feeds[port] ? static_cast<char>(1 + feeds[port]->shape().size()) : '\0';
    if (!feeds[port]) continue;
    if (graph.values[graph.inputs[port].value].decides_shape || feeds[port]->size() == 0) return std::nullopt;
    Shape shape = feeds[port]->shape();
    const auto& dims = graph.inputs[port].port.dims;
    if (is_past[port]) shape[2] = -1;
    for (size_t axis = 1; axis < shape.size() && !is_past[port]; ++axis) {
      if (shape[axis] == 1 || (dims && dims->size() == shape.size() && (*dims)[axis].is_fixed())) continue;
      if (axis + 1 < shape.size() || shape[axis] != shapes.past_rows + 1 || !feeds[port]->is_on_host())
        return std::nullopt;
      shapes.masks.push_back(port);
      shape[axis] = -1;
    }
    shapes.key += static_cast<char>(feeds[port]->dtype());
    shapes.key.append(reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(int64_t));
  }
  return shapes;
}

// Takes the nodes that vary out of a copy of the graph.
class ConcatDecoder::Rewriter {
 public:
  Rewriter(ConcatDecoder& decoder, const Graph& graph, const Facts& first, const Facts& second)
      : decoder_(decoder),
        analysis_(decoder.analysis_),
        whole_(graph),
        graph_(graph),
        first_(first),
        second_(second) {}

  std::optional<InPlacePlan> rewrite(const Plan& plan, std::span<const StatePorts> caches,
                                     std::span<const CachedAttention> attentions) && {
    graph_.nodes = {};
    const ValueId last_keys = graph_.values.add({"last keys"}), lengths = graph_.values.add({"lengths"});
    spans_ = graph_.values.add({"spans"});
    const CacheSpans bounds{.queries = 1, .new_rows = 1, .past_rows = INT32_MAX, .most_keys = INT32_MAX};
    add(attentions[0].keys, CacheSpans::kName, {last_keys, kNoValue, kNoValue, lengths},
        {spans_, graph_.values.add({"positions"})}, bounds.attributes());

    Table<NodeId, const CachedAttention*> attention_of(whole_.nodes.size());
    for (const CachedAttention& attention : attentions) {
      for (const NodeId id : attention.nodes) attention_of[id] = &attention;
    }
    for (const NodeId id : whole_.nodes.ids()) {
      const Node& node = whole_.nodes[id];
      const CachedAttention* attention = attention_of[id];
      if (!attention && !analysis_.varies(id)) {
        keep(node);
        continue;
      }
      if (!assume_operands(node, attention)) return std::nullopt;
      if (attention && node.outputs[0] == attention->result && !attend(*attention)) return std::nullopt;
    }
    given_.insert(given_.end(), {last_keys, lengths});
    std::optional<InPlacePlan> made =
        make_in_place_plan(plan, std::move(graph_), {caches.begin(), caches.end()}, given_);
    const auto grows = [&](uint32_t port) { return analysis_.varies(whole_.inputs[port].value); };
    return made && std::ranges::none_of(made->input_ports, grows) ? made : std::nullopt;
  }

 private:
  bool has_data(ValueId value) const { return first_[value].data && second_[value].data; }
  bool keeps_type(ValueId value) const { return first_[value].type == second_[value].type; }
  bool keeps_data(ValueId value) const {
    return keeps_type(value) && std::ranges::equal(first_[value].data->bytes(), second_[value].data->bytes());
  }

  void add(NodeId named_after, std::string_view op, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
           std::vector<Attribute> attributes = {}) {
    graph_.nodes.add({.name = whole_.nodes[named_after].name,
                      .op = std::string(op),
                      .opset = 1,
                      .inputs = std::move(inputs),
                      .outputs = std::move(outputs),
                      .attributes = {std::move(attributes)}});
  }

  ValueId give(ValueId value, bool is_mask) {
    const ValueId kind = analysis_.kind_of(value);
    const auto found = std::ranges::find(decoder_.given_, kind, &GivenValue::kind);
    if (found != decoder_.given_.end()) return given_[found - decoder_.given_.begin()];
    decoder_.given_.push_back({kind, is_mask});
    return given_.emplace_back(graph_.values.add({whole_.values[value].name}));
  }

  // What the rest of the graph reads in place of a value. One that it cannot have stays undefined.
  ValueId stand_in_for(ValueId value) {
    if (value == kNoValue || whole_.values[value].constant || !has_data(value) || !keeps_type(value))
      return value;
    if (analysis_.varies(value)) {
      if (!keeps_data(value)) return whole_.values[value].decides_shape ? value : give(value, false);
      analysis_.assume_constant(value, *first_[value].data);
    }
    graph_.values[value].constant = first_[value].data;
    return value;
  }

  void keep(Node node) {
    for (ValueId& input : node.inputs) input = stand_in_for(input);
    graph_.nodes.add(std::move(node));
  }

  // For a node that an attention in place stands for, data may vary only in the mask, or where it gives just
  // a type.
  bool assume_operands(const Node& node, const CachedAttention* attention) {
    if (!attention && std::ranges::all_of(
                          node.outputs, [&](ValueId value) { return value == kNoValue || has_data(value); }))
      return true;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId input = node.inputs[index];
      if (input == kNoValue || !analysis_.varies(input) || !has_data(input)) continue;
      if ((attention && input == attention->mask) ||
          (index == 1 && (node.op == "Reshape" || node.op == "Expand")))
        continue;
      if (!keeps_data(input)) return false;
      analysis_.assume_constant(input, *first_[input].data);
    }
    return true;
  }

  ValueId append(NodeId concat) {
    const Node& node = whole_.nodes[concat];
    const ValueId cache = graph_.values.add({whole_.values[node.outputs[0]].name});
    add(concat, AppendToCache::kInPlaceName,
        {stand_in_for(node.inputs[1]), spans_, past_of(whole_, producers_, node)}, {cache});
    return cache;
  }

  bool attend(const CachedAttention& attention) {
    const ValueId mask = attention.mask;
    if (mask != kNoValue && !(analysis_.varies(mask) && has_data(mask))) return false;
    const ValueId keys = append(attention.keys), values = append(attention.values);
    const ValueId queries = stand_in_for(attention.queries),
                  given_mask = mask == kNoValue ? mask : give(mask, true);
    if (const Node& main = whole_.nodes[attention.main]; main.op == "Attention") {
      add(attention.main, kLayerAttention,
          {queries, keys, values, given_mask, kNoValue, kNoValue, kNoValue, spans_}, {attention.result},
          main.attributes.all);
      graph_.nodes.back().opset = main.opset;
      return true;
    }
    add(attention.main, AttendToCache::kName, {queries, keys, values, spans_, given_mask}, {attention.result},
        {{"scale", attention.scale},
         {"shape", attention.result_shape},
         {"zeroes_nan", int64_t{attention.zero != kNoValue}}});
    return true;
  }

  ConcatDecoder& decoder_;
  LengthAnalysis& analysis_;
  const Graph& whole_;
  Graph graph_;
  Table<ValueId, NodeId> producers_ = find_producers(whole_);
  const Facts &first_, &second_;
  ValueId spans_ = kNoValue;
  std::vector<ValueId> given_;
};

Result<std::optional<ConcatDecoder>> ConcatDecoder::of(const Plan& plan, std::span<const StatePorts> caches,
                                                       const Feeds& feeds, const TokenShapes& shapes,
                                                       const Target& target) {
  const Graph& graph = *plan.graph;
  CUELIGHT_ASSIGN(const Program first, probe_program(plan, caches, feeds, shapes, kProbedRows, target));
  CUELIGHT_ASSIGN(const Program second, probe_program(plan, caches, feeds, shapes, kProbedRows + 1, target));
  const std::vector<CachedAttention> attentions = find_cached_attentions(first, kProbedRows + 1);
  if (attentions != find_cached_attentions(second, kProbedRows + 2)) return std::nullopt;
  // Each cache is that of one attention.
  std::vector<ValueId> pasts, presents, attended;
  for (const StatePorts& cache : caches) {
    pasts.push_back(graph.inputs[cache.input].value);
    presents.push_back(graph.outputs[cache.output].value);
  }
  for (const CachedAttention& attention : attentions)
    attended.insert(attended.end(),
                    {graph.nodes[attention.keys].outputs[0], graph.nodes[attention.values].outputs[0]});
  if (!std::ranges::is_permutation(presents, attended)) return std::nullopt;

  std::vector<ValueId> growing = pasts;
  for (const uint32_t port : shapes.masks) growing.push_back(graph.inputs[port].value);
  ConcatDecoder decoder({graph, {&first.facts, &second.facts}, growing}, rounding_of(plan.options, target));
  if (decoder.analysis_.is_costly()) return std::nullopt;
  std::optional<InPlacePlan> made =
      Rewriter(decoder, graph, first.facts, second.facts).rewrite(plan, caches, attentions);
  if (!made) return std::nullopt;
  decoder.in_place_ = std::move(*made);
  return decoder;
}

std::optional<RunLengths> ConcatDecoder::lengths_for(const Feeds& feeds, const TokenShapes& shapes,
                                                     const Evaluate& evaluate) const {
  std::vector<Fact> inputs;
  for (const StatePorts& cache : in_place_.caches) inputs.push_back({feeds[cache.input]->type()});
  for (const uint32_t port : shapes.masks) inputs.push_back({feeds[port]->type(), feeds[port]});
  const std::optional<Facts> facts =
      analysis_.infer(inputs, shapes.past_rows - kProbedRows, rounding_, evaluate);
  const int64_t batch = inputs[0].type.shape[0];
  Result<Tensor> last_keys =
      Tensor::of({batch}, std::vector<int32_t>(batch, static_cast<int32_t>(shapes.past_rows)));
  if (!facts || !last_keys) return std::nullopt;

  RunLengths lengths{std::move(*last_keys), shapes.past_rows + 1};
  for (const auto& [kind, is_mask] : given_) {
    const std::optional<Tensor>& data = (*facts)[kind].data;
    if (!data) return std::nullopt;
    Result<Tensor> value = is_mask ? padded_mask(*data, lengths.bucket()) : *data;
    if (!value) return std::nullopt;
    lengths.values.push_back(std::move(*value));
  }
  return lengths;
}

}  // namespace cuelight
