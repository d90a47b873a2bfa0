#include "diagnosis/survey.h"

#include <cmath>
#include <set>

#include "diagnosis/inspection.h"

namespace cuelight::diagnosis {
namespace {

constexpr size_t kMostBuckets = 400;  // Each is two pixels wide.
constexpr size_t kMostListedRuns = 10;
constexpr size_t kMostSampledRuns = 16;  // Reading all tensors takes several times as long as a run.
constexpr size_t kMostNeighbours = 8;

Status survey_latencies(const Trace& trace, std::span<const size_t> runs, const Work& work, Survey& out) {
  std::vector<double> seconds;
  const size_t per_bucket = (runs.size() + kMostBuckets - 1) / kMostBuckets;
  for (const size_t index : runs) {
    CUELIGHT_TRY(work.advance(seconds.size(), runs.size()));
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kSummary));
    if (seconds.size() % per_bucket == 0) out.buckets.push_back({index});
    seconds.push_back(run.seconds);
    const Survey::Run listed{index, run.seconds, run.outcome ? "" : run.outcome.error().message};
    out.buckets.back().has_failure |= !run.outcome;
    if (!run.outcome && ++out.failures <= kMostListedRuns) out.failed.push_back(listed);
    out.slowest.insert(
        std::ranges::upper_bound(out.slowest, run.seconds, std::greater(), &Survey::Run::seconds), listed);
    if (out.slowest.size() > kMostListedRuns) out.slowest.pop_back();
  }
  for (size_t first = 0; Survey::Bucket & bucket : out.buckets) {
    const std::span<double> own =
        std::span(seconds).subspan(first, std::min(per_bucket, seconds.size() - first));
    bucket.median = quantile(own, 0.5);
    bucket.most = quantile(own, 1);
    first += per_bucket;
  }
  out.median = quantile(seconds, 0.5);
  out.p99 = quantile(seconds, 0.99);
  return {};
}

Status find_fault(const Model& model, const Trace& trace, std::span<const size_t> runs, const Work& work,
                  Survey& out) {
  OverflowFinder finder(model);
  for (size_t done = 0; const size_t index : runs) {
    CUELIGHT_TRY(work.advance(done++, runs.size()));
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kInputs));
    CUELIGHT_ASSIGN(std::vector<Overflow> origins, finder.find(run.inputs, work));
    const Graph& graph = *out.graph;
    if (!origins.empty()) {
      Overflow& origin = origins.front();
      origin.run = index;
      const auto node = std::ranges::find_if(graph.nodes, [&](const Node& it) {
        const auto is_it = [&](ValueId id) {
          return id != kNoValue && graph.values[id].name == origin.tensor;
        };
        return std::ranges::any_of(it.outputs, is_it) || std::ranges::any_of(it.inputs, is_it);
      });
      out.fault = {index, overflow_text(origin),
                   node == graph.nodes.end() ? kNoNode : static_cast<NodeId>(node - graph.nodes.begin())};
      return {};
    }
    const NodeId node = run.outcome ? kNoNode : node_named_in(run.outcome.error(), graph);
    if (node == kNoNode) continue;
    out.fault = {index, fmt::format("Run {} failed: {}", index, run.outcome.error().message), node};
    return {};
  }
  return {};
}

Status describe_neighbours(const Model& model, const Trace& trace, const Work& work, const Graph& graph,
                           Survey::Fault& fault) {
  const Node& bad = graph.nodes[fault.node];
  const auto meet = [](const std::vector<ValueId>& outputs, const std::vector<ValueId>& inputs) {
    return std::ranges::any_of(
        outputs, [&](ValueId id) { return id != kNoValue && std::ranges::count(inputs, id) > 0; });
  };
  for (const NodeId id : graph.nodes.ids()) {
    if (meet(graph.nodes[id].outputs, bad.inputs) && fault.before.size() < kMostNeighbours)
      fault.before.push_back(id);
    if (meet(bad.outputs, graph.nodes[id].inputs) && fault.after.size() < kMostNeighbours)
      fault.after.push_back(id);
  }
  const auto note = [&](ValueId id, const Tensor& tensor) {
    if (!is_element_type(tensor.dtype())) return;
    const auto known = fault.tensors.find(id);
    // In a loop, the first iteration that is not finite stays.
    if (known == fault.tensors.end() || non_finite_count(known->second.second) == 0)
      fault.tensors[id] = {tensor.type(), measure_tensor(tensor)};
  };
  CUELIGHT_ASSIGN(const TracedRun run, trace.run(fault.run, Trace::Detail::kInputs));
  for (const ValueId id : bad.inputs) {
    if (id == kNoValue) continue;
    const auto given = std::ranges::find(run.inputs, graph.values[id].name, &NamedTensor::name);
    if (given != run.inputs.end() || graph.values[id].constant)
      note(id, given != run.inputs.end() ? given->tensor : *graph.values[id].constant);
  }
  CUELIGHT_TRY(visit_outputs(model, run.inputs, work, [&](const NodeReport& report) {
    if (report.node != fault.node &&
        std::ranges::count(fault.before, report.node) + std::ranges::count(fault.after, report.node) == 0)
      return;
    for (const Operand& output : report.outputs) note(output.value, output.tensor);
  }));
  return {};
}

Status sample_runs(const Model& model, const Trace& trace, const std::set<size_t>& sample, const Work& work,
                   Survey& out) {
  std::map<NodeId, Survey::Range> ranges;
  const auto measure = [&](const NodeReport& report) {
    for (const Operand& output : report.outputs) {
      if (!is_floating(output.tensor.dtype())) continue;
      const TensorStatistics statistics = measure_tensor(output.tensor);
      Survey::Range& range = ranges[report.node];
      range = {report.node, std::fmin(range.min, statistics.min), std::fmax(range.max, statistics.max),
               range.non_finite + non_finite_count(statistics)};
    }
  };
  for (const size_t index : sample) {
    CUELIGHT_TRY(work.advance(out.sampled_runs++, sample.size()));
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kInputs));
    CUELIGHT_TRY(visit_outputs(model, run.inputs, work, measure));
  }
  for (const auto& [node, range] : ranges) out.ranges.push_back(range);

  CUELIGHT_ASSIGN(const auto folder, ScratchFolder::create());
  const std::shared_ptr<Profile> profile = make_profile(folder->path() / "profile.json");
  CUELIGHT_ASSIGN(const Subscription subscription, model.attach(profile));
  for (const size_t index : sample) {
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kInputs));
    std::ignore = model.run(run.inputs, work.run_options());  // One that fails has its costs too.
  }
  CUELIGHT_TRY(subscription.detach());
  out.costs = profile->costs();
  return work.advance(1, 1);
}

}  // namespace

Result<Survey> survey(const Runtime& runtime, const Trace& trace, const ModelRuns& group, const Work& work) {
  Survey out{.model = trace.models()[group.model], .runs = group.runs.size()};
  CUELIGHT_ASSIGN(const Model model, runtime.load(trace, group.model));
  CUELIGHT_ASSIGN(out.graph, graph_of(model));
  CUELIGHT_TRY(survey_latencies(trace, group.runs, work, out));
  CUELIGHT_TRY(find_fault(model, trace, group.runs, work, out));
  std::set<size_t> sample;
  for (size_t step = 0; step < kMostSampledRuns; ++step)
    sample.insert(group.runs[step * group.runs.size() / kMostSampledRuns]);
  if (out.fault) sample.insert(out.fault->run);
  if (out.fault && out.fault->node != kNoNode)
    CUELIGHT_TRY(describe_neighbours(model, trace, work, *out.graph, *out.fault));
  CUELIGHT_TRY(sample_runs(model, trace, sample, work, out));
  return out;
}

}  // namespace cuelight::diagnosis
