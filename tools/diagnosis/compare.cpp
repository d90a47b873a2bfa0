#include "diagnosis/compare.h"

#include <cmath>

#include "cuelight/runtime/onnx/export.h"
#include "cuelight/runtime/support/printable.h"
#include "diagnosis/traced_runs.h"

namespace cuelight::diagnosis {
namespace {

// The port of that name, or else the one in the same place, if the ports only have other names.
const Port* partner_of(const std::string& name, std::span<const Port> own, std::span<const Port> others) {
  if (const auto same = std::ranges::find(others, name, &Port::name); same != others.end()) return &*same;
  const size_t place = std::ranges::find(own, name, &Port::name) - own.begin();
  if (own.size() != others.size() || place == own.size()) return nullptr;
  return std::ranges::count(own, others[place].name, &Port::name) == 0 ? &others[place] : nullptr;
}

template <class Call>
auto timed(double& seconds, Call call) {
  const Clock::time_point began = Clock::now();
  auto result = call();
  seconds = std::chrono::duration<double>(Clock::now() - began).count();
  return result;
}

struct RunTimes {
  std::vector<double> own;
  std::vector<double> other;
  std::vector<double> ratios;
};

// Compares one of a trace's models.
class ModelComparer {
 public:
  ModelComparer(const Trace& trace, Model own, Model rival, const OtherSide& other, double tolerance,
                const Work& work, Comparison& result)
      : trace_(trace),
        own_(std::move(own)),
        rival_(std::move(rival)),
        other_(other),
        tolerance_(tolerance),
        work_(work),
        result_(result) {}

  Status compare_runs(std::span<const size_t> runs, RunTimes& times, double& worst) {
    CUELIGHT_TRY(match_ports());
    CUELIGHT_TRY(load_runner());
    CUELIGHT_ASSIGN(const Conversations conversations, Conversations::find(trace_, runs, work_));
    for (const size_t index : runs) {
      CUELIGHT_TRY(work_.advance(result_.runs++, trace_.run_count()));
      CUELIGHT_ASSIGN(const TracedRun recorded, trace_.run(index, Trace::Detail::kInputs));
      CUELIGHT_ASSIGN(Inputs inputs, other_.adapt(recorded.inputs, own_.info(), rival_.info()));
      feed_states(states_, index, inputs);
      if (index == runs.front()) {  // The first run packs the weights.
        std::ignore = own_.replay(recorded, work_.run_options());
        std::ignore = run_rival_(inputs);
      }
      double own_time = 0;
      double other_time = 0;
      const ReplayedRun own = timed(own_time, [&] { return own_.replay(recorded, work_.run_options()); });
      const auto theirs = timed(other_time, [&] { return run_rival_(inputs); });
      CUELIGHT_TRY(work_.advance(result_.runs, trace_.run_count()));
      result_.not_as_recorded += own.finding == ReplayedRun::Finding::kDifferent;
      if (!own.outputs || !theirs) {
        note_failure(index, own.outputs.map([](const auto&) {}), theirs.map([](const auto&) {}));
        continue;
      }
      times.own.push_back(own_time);
      times.other.push_back(other_time);
      times.ratios.push_back(other_time / own_time);
      if (const std::optional<size_t> next = conversations.next(index))
        carry_states(recorded, *theirs, *next);
      const std::optional<double> distance = compare_outputs(index, *own.outputs, *theirs);
      if (!distance || *distance <= worst) continue;
      worst = *distance;
      result_.worst_run = index;
      worst_inputs_ = {recorded.inputs, inputs};
    }
    return worst_inputs_ ? compare_nodes(worst_inputs_->first, worst_inputs_->second) : Status();
  }

 private:
  Status match_ports() {
    const ModelInfo& own = own_.info();
    const ModelInfo& rival = rival_.info();
    const auto note_unmatched = [&](std::span<const Port> ports, std::span<const Port> others) {
      size_t matched = 0;
      for (const Port& port : ports) {
        if (partner_of(port.name, ports, others)) {
          ++matched;
        } else if (std::ranges::count(result_.unmatched, port.name) == 0) {
          result_.unmatched.push_back(port.name);
        }
      }
      return matched;
    };
    note_unmatched(own.inputs, rival.inputs);
    note_unmatched(rival.outputs, own.outputs);
    if (note_unmatched(own.outputs, rival.outputs) == 0)
      return invalid("the two models have no output in common");
    for (const Port& input : rival.inputs) {
      if (input.is_required() && !partner_of(input.name, rival.inputs, own.inputs))
        return invalid("the other model needs the input '{}', which the trace lacks", printable(input.name));
    }
    return {};
  }

  Status load_runner() {
    run_rival_ = [this](const Inputs& inputs) -> Result<std::vector<NamedTensor>> {
      CUELIGHT_ASSIGN(const Outputs outputs, rival_.run(inputs, work_.run_options()));
      std::vector<NamedTensor> named;
      for (const Tensor& output : outputs)
        named.push_back({rival_.info().outputs[named.size()].name, output});
      return named;
    };
    if (!other_.foreign) return {};
    CUELIGHT_ASSIGN(const auto graph, graph_of(rival_));
    const bool is_onnx = !other_.model.empty() && other_.model.extension() != ".plan";
    CUELIGHT_ASSIGN(run_rival_, is_onnx ? other_.foreign(other_.model) : load_foreign(*graph));
    return {};
  }

  Result<ForeignRun> load_foreign(const Graph& graph) {
    CUELIGHT_ASSIGN(auto folder, ScratchFolder::create());
    const std::filesystem::path path = folders_.emplace_back(std::move(folder))->path() / "model.onnx";
    CUELIGHT_TRY(export_onnx(without_random_keys(graph), path));
    return other_.foreign(path);
  }

  const Tensor* output_for(const std::string& own_name, const std::vector<NamedTensor>& theirs) const {
    const Port* port = partner_of(own_name, own_.info().outputs, rival_.info().outputs);
    const auto found = port ? std::ranges::find(theirs, port->name, &NamedTensor::name) : theirs.end();
    return found == theirs.end() ? nullptr : &found->tensor;
  }

  void carry_states(const TracedRun& recorded, const std::vector<NamedTensor>& theirs, size_t next) {
    for (const TracedState& state : trace_.models()[recorded.model].states) {
      const Port* input = partner_of(state.input, own_.info().inputs, rival_.info().inputs);
      const Tensor* output = output_for(state.output, theirs);
      if (input && output) states_[next].push_back({input->name, *output});
    }
  }

  void note_failure(size_t run, const Status& own, const Status& other) {
    const bool is_same = !own && !other &&
                         judge_replay({.outcome = own}, Failure(other.error()), own_.info()).finding ==
                             ReplayedRun::Finding::kSame;
    result_.differing += !is_same;
    if (is_same || result_.failed) return;
    result_.failed = {run, own     ? "only the other model failed: " + other.error().message
                           : other ? "only the recorded model failed: " + own.error().message
                                   : "the other model failed in another way: " + other.error().message};
  }

  // The largest distance, if any differs.
  std::optional<double> compare_outputs(size_t run, std::span<const Tensor> own,
                                        const std::vector<NamedTensor>& theirs) {
    std::optional<double> largest;
    for (size_t port = 0; port < own.size(); ++port) {
      const std::string& name = own_.info().outputs[port].name;
      const Tensor* other = output_for(name, theirs);
      if (!other) continue;
      TensorDifference difference = diff_values(own[port], *other);
      difference.tensor = name;
      difference.run = run;
      if (difference.differs) largest = std::max(difference.distance, largest.value_or(0));
      const auto known = std::ranges::find(result_.outputs, name, &TensorDifference::tensor);
      if (known == result_.outputs.end()) {
        result_.outputs.push_back(std::move(difference));
      } else if (is_worse(difference, *known)) {
        *known = std::move(difference);
      }
    }
    result_.differing += largest.has_value();
    return largest;
  }

  static bool is_worse(const TensorDifference& one, const TensorDifference& other) {
    return std::pair(one.differs, one.distance) > std::pair(other.differs, other.distance);
  }

  // Of sequences and maps, that of the worst tensor in them.
  TensorDifference diff_values(const Tensor& own, const Tensor& other) const {
    if (is_element_type(own.dtype()) && is_element_type(other.dtype()))
      return diff_tensors(own, other, tolerance_);
    const auto tensors_of = [](const Tensor& value) -> std::vector<Tensor> {
      if (value.dtype() == DType::kSequence) return unpack_sequence(value).value();
      if (value.dtype() != DType::kMaps) return std::vector<Tensor>(is_element_type(value.dtype()), value);
      const Maps maps = unpack_sorted_maps(value).value();
      return {maps.keys, maps.values};
    };
    const std::vector<Tensor> firsts = tensors_of(own);
    const std::vector<Tensor> seconds = tensors_of(other);
    if (firsts.size() != seconds.size())
      return {.mismatch = fmt::format("it has {} tensors in the first and {} in the second", firsts.size(),
                                      seconds.size()),
              .cosine = 0,
              .differs = true,
              .distance = 1};
    TensorDifference worst;
    for (size_t index = 0; index < firsts.size(); ++index) {
      TensorDifference one = diff_tensors(firsts[index], seconds[index], tolerance_);
      if (is_worse(one, worst)) worst = std::move(one);
    }
    return worst;
  }

  Result<TensorsByName> tensors_of_rival(const Graph& graph, const Inputs& inputs,
                                         const TensorsByName& wanted) {
    TensorsByName tensors;
    if (!other_.foreign) {
      CUELIGHT_TRY(collect_outputs(rival_, inputs, work_, tensors));
      return tensors;
    }
    Graph exposed = graph;
    exposed.outputs.clear();
    for (const Node& node : graph.nodes) {
      for (const ValueId value : node.outputs) {
        if (value != kNoValue && node.within == kMainGraph && wanted.contains(graph.values[value].name))
          exposed.outputs.push_back({value});
      }
    }
    if (exposed.outputs.empty()) return tensors;
    CUELIGHT_ASSIGN(const ForeignRun run, load_foreign(exposed));
    CUELIGHT_ASSIGN(const std::vector<NamedTensor> outputs, run(inputs));
    for (const auto& [name, tensor] : outputs) tensors[name] = tensor;
    return tensors;
  }

  // In a quantised model every tensor differs a little, so the first says less than the largest jump.
  Status compare_nodes(const Inputs& own_inputs, const Inputs& rival_inputs) {
    TensorsByName own;
    CUELIGHT_TRY(collect_outputs(own_, own_inputs, work_, own));
    CUELIGHT_ASSIGN(const auto graph, graph_of(rival_));
    CUELIGHT_ASSIGN(const TensorsByName theirs, tensors_of_rival(*graph, rival_inputs, own));
    result_.matched_tensors = 0;
    result_.first = result_.largest_jump = std::nullopt;
    double largest_jump = 0;
    Table<ValueId, double> so_far(graph->values.size());  // The largest distance up to each.
    for (const Node& node : graph->nodes) {
      double before = 0;
      for (const ValueId input : node.inputs)
        before = std::max(before, input == kNoValue ? 0 : so_far[input]);
      for (const ValueId output : node.outputs) {
        if (output == kNoValue) continue;
        so_far[output] = before;
        const std::string& name = graph->values[output].name;
        if (!own.contains(name) || !theirs.contains(name)) continue;
        ++result_.matched_tensors;
        TensorDifference difference = diff_values(own.at(name), theirs.at(name));
        difference.tensor = name;
        difference.node = node.name;
        difference.op = node.op;
        difference.run = *result_.worst_run;
        so_far[output] = std::max(before, difference.distance);
        if (!difference.differs) continue;
        if (!result_.first) result_.first = difference;
        if (difference.distance - before <= largest_jump) continue;
        largest_jump = difference.distance - before;
        result_.distance_before_jump = before;
        result_.largest_jump = std::move(difference);
      }
    }
    return {};
  }

  const Trace& trace_;
  const Model own_;
  const Model rival_;
  const OtherSide& other_;
  const double tolerance_;
  const Work& work_;
  Comparison& result_;
  std::vector<std::unique_ptr<ScratchFolder>> folders_;
  ForeignRun run_rival_;
  CarriedStates states_;
  std::optional<std::pair<Inputs, Inputs>> worst_inputs_;
};

}  // namespace

Result<Model> OtherSide::load(const Trace& trace, size_t traced_model) const {
  return model.empty() ? runtime.load(trace, traced_model, options) : runtime.load(model, options);
}

Result<Inputs> OtherSide::adapt(const Inputs& inputs, const ModelInfo& recorded, const ModelInfo& own) const {
  Inputs adapted;
  for (const auto& [name, tensor] : inputs) {
    const Port* port = partner_of(name, recorded.inputs, own.inputs);
    if (!port) continue;
    CUELIGHT_ASSIGN(Tensor cast, cast_floats(runtime, tensor, port->dtype));
    adapted.push_back({port->name, std::move(cast)});
  }
  return adapted;
}

Result<Comparison> compare(const Runtime& runtime, const Trace& trace, const OtherSide& other,
                           double tolerance, const Work& work) {
  if (!std::isfinite(tolerance) || tolerance < 0)
    return invalid("the tolerance is {}, but must be a finite number, 0 or more", tolerance);
  CUELIGHT_ASSIGN(const std::vector<ModelRuns> groups, runs_by_model(trace, work));
  Comparison result;
  RunTimes times;
  double worst = -1;
  for (const ModelRuns& group : groups) {
    CUELIGHT_ASSIGN(Model own, runtime.load(trace, group.model));
    CUELIGHT_ASSIGN(Model rival, other.load(trace, group.model));
    CUELIGHT_TRY(ModelComparer(trace, std::move(own), std::move(rival), other, tolerance, work, result)
                     .compare_runs(group.runs, times, worst));
  }
  const auto has_moved = [](const TensorDifference& output) { return output.distance > 0; };
  if (other.options.precision == Precision::kBfloat16 && result.differing == 0 &&
      std::ranges::none_of(result.outputs, has_moved))
    return unsupported(
        "bf16 changed no bit, so this says nothing about it: the processor has no instructions for it, or "
        "the model no products that take it");
  result.seconds = quantile(times.own, 0.5);
  result.other_seconds = quantile(times.other, 0.5);
  result.time_ratio = quantile(times.ratios, 0.5);
  return result;
}

}  // namespace cuelight::diagnosis
