#include "diagnosis/reduce.h"

#include <set>

#include "diagnosis/graph_cutter.h"
#include "diagnosis/traced_runs.h"

namespace cuelight::diagnosis {
namespace {

namespace fs = std::filesystem;

Status expect_empty_folder(const fs::path& folder) {
  std::error_code error;
  if (!fs::exists(folder, error) || (fs::is_directory(folder, error) && fs::is_empty(folder, error)))
    return {};
  return invalid("'{}' exists already; name a new or an empty folder", folder.string());
}

std::string options_text(const ModelInfo& model) {
  const std::string text = fmt::format("{}{}{}{}", model.fuse ? "" : " --no-fuse",
                                       model.round_each_node ? " --round-each-node" : "",
                                       model.precision == Precision::kBfloat16 ? " --precision bf16" : "",
                                       model.device == "cpu" ? "" : " --device " + model.device);
  return text.substr(!text.empty());
}

bool is_inside_model(const Overflow& origin) {
  return origin.op != kModelInputOp && origin.op != kEarlierPartOp;
}

Result<size_t> first_overflowing_run(const Trace& trace, const OtherSide& subject, const Work& work) {
  CUELIGHT_ASSIGN(const std::vector<ModelRuns> groups, runs_by_model(trace, work));
  std::string fed;
  for (const ModelRuns& group : groups) {
    CUELIGHT_ASSIGN(const Model model, subject.load(trace, group.model));
    OverflowFinder finder(model);
    for (const size_t index : group.runs) {
      CUELIGHT_TRY(work.advance(index, trace.run_count()));
      CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kInputs));
      CUELIGHT_ASSIGN(const std::vector<Overflow> origins, finder.find(run.inputs, work));
      if (std::ranges::any_of(origins, is_inside_model)) return index;
      if (!origins.empty())
        fed = fmt::format(", though the input '{}' of run {} is not finite", origins[0].tensor, index);
    }
  }
  return invalid("no node overflows in any run{}", fed);
}

Result<size_t> choose_run(const Runtime& runtime, const Trace& trace, const OtherSide& subject,
                          const ReduceOptions& options, const Work& work) {
  if (options.run) return *options.run;
  if (options.checks_overflow) return first_overflowing_run(trace, subject, work);
  if (options.compares) {
    CUELIGHT_ASSIGN(const Comparison found, compare(runtime, trace, subject, options.tolerance, work));
    if (found.worst_run) return *found.worst_run;
    if (found.failed)
      return invalid("in run {}, {}; reduce that error on its own", found.failed->run, found.failed->detail);
    return invalid("no output differs by more than the tolerance of {:g}", options.tolerance);
  }
  for (size_t index = 0; index < trace.run_count(); ++index) {
    CUELIGHT_TRY(work.advance(index, trace.run_count()));
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kSummary));
    if (!run.outcome && run.outcome.error().kind != ErrorKind::kCancelled &&
        run.outcome.error().kind != ErrorKind::kTimedOut)
      return index;
  }
  if (options.test) return 0;
  return invalid(
      "no run failed; say which failure to keep: an overflow, a difference, or a test of your own");
}

// Delta debugging over the nodes. Each trial is loaded from the files that the user would get.
class Reducer {
 public:
  Reducer(const OtherSide& subject, Model model, const Graph& graph, const ReduceOptions& options,
          const Work& work, Reduction& result)
      : subject_(subject),
        model_(std::move(model)),
        cutter_(graph),
        options_(options),
        work_(work),
        result_(result) {}

  // `reference` is the recorded model, for a comparison.
  Status observe(const Inputs& inputs, const std::optional<Model>& reference, const Inputs& recorded) {
    CUELIGHT_ASSIGN(const Status outcome, collect_outputs(model_, inputs, work_, known_));
    if (reference) CUELIGHT_TRY(take_reference(*reference, recorded));
    for (const auto& [name, tensor] : inputs) known_[name] = tensor;
    if (options_.test) result_.failure = "the test's";
    if (options_.test || options_.compares) return {};
    if (options_.checks_overflow) return find_origin(inputs);
    if (outcome) return invalid("run {} does not fail here", result_.run);
    error_ = outcome.error();
    result_.failure = error_.message;
    suspect_ = node_named_in(error_, cutter_.graph());
    return suspect_ == kNoNode ? Status() : learn_suspects_inputs();
  }

  Result<TestCase> shrink() {
    NodeSet nodes = cutter_.all_nodes();
    result_.nodes_before = nodes.size();
    CUELIGHT_ASSIGN(const bool is_found,
                    suspect_ == kNoNode ? false : try_smaller({cutter_.outermost(suspect_)}, nodes));
    if (!is_found) {
      CUELIGHT_ASSIGN(const bool shows_at_all, shows(nodes));
      if (!shows_at_all)
        return invalid("the whole model does not show the failure of run {} as a test case{}", result_.run,
                       options_.compares ? "; it may build up only over the runs of a conversation" : "");
    }
    for (size_t pieces = 2; nodes.size() > 1;) {
      CUELIGHT_ASSIGN(const std::optional<size_t> next, try_pieces(nodes, std::min(pieces, nodes.size())));
      if (!next && pieces >= nodes.size()) break;
      pieces = next.value_or(2 * pieces);
    }
    for (const NodeId id : nodes)
      result_.nodes.push_back({cutter_.graph().nodes[id].name, cutter_.graph().nodes[id].op});
    return with_output_types(cutter_.cut(nodes, known_, options_.compares));
  }

 private:
  // A tensor of the subject's own may have the fault in it already, so only the reference's are fed.
  Status take_reference(const Model& reference, const Inputs& recorded) {
    TensorsByName right;
    CUELIGHT_TRY(collect_outputs(reference, recorded, work_, right));
    for (const auto& [name, own] : std::exchange(known_, {})) {
      const auto found = right.find(name);
      if (found == right.end() || found->second.shape() != own.shape()) continue;
      CUELIGHT_ASSIGN(const Tensor cast, cast_floats(subject_.runtime, found->second, own.dtype()));
      if (cast.dtype() == own.dtype()) known_[name] = cast;
    }
    return {};
  }

  Status find_origin(const Inputs& inputs) {
    CUELIGHT_ASSIGN(const std::vector<Overflow> origins, OverflowFinder(model_).find(inputs, work_));
    const auto origin = std::ranges::find_if(origins, is_inside_model);
    if (origin == origins.end()) return invalid("no node overflows in run {}", result_.run);
    origin_ = *origin;
    origin_.run = result_.run;
    const std::string text = overflow_text(origin_);
    result_.failure = text.substr(0, text.find('\n')).substr(text.find(": ") + 2);
    const auto& nodes = cutter_.graph().nodes;
    const auto node =
        std::ranges::find(nodes, origin_.op == kWeightOp ? origin_.reader : origin_.node, &Node::name);
    if (node != nodes.end()) suspect_ = static_cast<NodeId>(node - nodes.begin());
    return {};
  }

  // Shapes that do not fit fail a run before any node has run.
  Status learn_suspects_inputs() {
    NodeSet earlier = cutter_.closed({cutter_.outermost(suspect_)}, known_);
    earlier.pop_back();
    if (earlier.empty()) return {};
    const TestCase test = cutter_.cut(earlier, known_, false);
    CUELIGHT_ASSIGN(const auto folder, write_trial(test));
    if (const Result<Model> model = load_trial(*folder))
      CUELIGHT_TRY(collect_outputs(*model, test.inputs, work_, known_));
    return {};
  }

  // How many pieces to try next, if a piece or the rest beside one shows the failure.
  Result<std::optional<size_t>> try_pieces(NodeSet& nodes, size_t pieces) {
    for (const bool keeps_piece : {true, false}) {
      for (size_t piece = 0; piece < pieces; ++piece) {
        NodeSet kept;
        for (size_t index = 0; index < nodes.size(); ++index) {
          if ((index * pieces / nodes.size() == piece) == keeps_piece) kept.push_back(nodes[index]);
        }
        CUELIGHT_ASSIGN(const bool is_smaller, try_smaller(kept, nodes));
        if (is_smaller) return keeps_piece ? 2 : std::max<size_t>(pieces - 1, 2);
      }
    }
    return std::nullopt;
  }

  Result<bool> try_smaller(const NodeSet& kept, NodeSet& nodes) {
    CUELIGHT_TRY(work_.advance(result_.nodes_before - nodes.size(), result_.nodes_before));
    NodeSet closed = cutter_.closed(kept, known_);
    if (closed.size() >= nodes.size() || !tried_.insert(closed).second) return false;
    CUELIGHT_ASSIGN(const bool is_shown, shows(closed));
    if (is_shown) nodes = std::move(closed);
    return is_shown;
  }

  static Result<std::unique_ptr<ScratchFolder>> write_trial(const TestCase& test) {
    CUELIGHT_ASSIGN(auto folder, ScratchFolder::create());
    CUELIGHT_TRY(write_case(test, folder->path()));
    return folder;
  }

  Result<Model> load_trial(const ScratchFolder& folder) const {
    ModelOptions options = arithmetic_of(model_.info());
    options.cancel = work_.cancel;
    return subject_.runtime.load(folder.path() / "model.onnx", options);
  }

  Result<bool> shows(const NodeSet& nodes) {
    const TestCase test = cutter_.cut(nodes, known_, options_.compares);
    if (test.graph.outputs.empty()) return false;
    ++result_.trials;
    CUELIGHT_ASSIGN(const auto folder, write_trial(test));
    if (options_.test) return options_.test(folder->path());
    const Result<Model> model = load_trial(*folder);
    if (options_.checks_overflow) {
      if (!model) return false;
      CUELIGHT_ASSIGN(const std::vector<Overflow> origins, OverflowFinder(*model).find(test.inputs, work_));
      return std::ranges::count(origins, origin_.tensor, &Overflow::tensor) > 0;
    }
    const auto outputs =
        model.and_then([&](const Model& it) { return it.run(test.inputs, work_.run_options()); });
    if (options_.compares) return outputs && differs(*outputs, test.expected);
    if (outputs) return false;
    return suspect_ == kNoNode ? outputs.error().message == error_.message
                               : node_named_in(outputs.error(), cutter_.graph()) == suspect_;
  }

  bool differs(const Outputs& outputs, const std::vector<NamedTensor>& expected) {
    for (size_t index = 0; index < outputs.size(); ++index) {
      const TensorDifference found = diff_tensors(expected[index].tensor, outputs[index], options_.tolerance);
      if (!found.differs) continue;
      result_.failure = fmt::format(
          "'{}' differs: {}", expected[index].name,
          found.mismatch.empty()
              ? fmt::format("by up to {:g}, in values up to {:g}", found.largest_error, found.largest_value)
              : found.mismatch);
      return true;
    }
    return false;
  }

  // ONNX's checker wants them, and a node that failed has shown none.
  Result<TestCase> with_output_types(TestCase test) const {
    if (!test.expected.empty()) return test;
    CUELIGHT_ASSIGN(const auto folder, write_trial(test));
    const auto ports = load_trial(*folder).and_then([](const Model& model) { return model.infer_outputs(); });
    for (size_t index = 0; ports && index < ports->size(); ++index)
      test.graph.outputs[index].port = (*ports)[index];
    return test;
  }

  const OtherSide& subject_;
  const Model model_;
  const GraphCutter cutter_;
  const ReduceOptions& options_;
  const Work& work_;
  Reduction& result_;
  TensorsByName known_;
  NodeId suspect_ = kNoNode;
  Error error_;
  Overflow origin_;
  std::set<NodeSet> tried_;
};

}  // namespace

Result<Reduction> reduce(const Runtime& runtime, const Trace& trace, const OtherSide& subject,
                         const ReduceOptions& options, const fs::path& folder, const Work& work) {
  if (options.checks_overflow + options.compares + (options.test != nullptr) > 1)
    return invalid("only one failure can be kept: an overflow, a difference or a test's");
  CUELIGHT_TRY(expect_empty_folder(folder));
  Reduction result;
  CUELIGHT_ASSIGN(result.run, choose_run(runtime, trace, subject, options, work));
  CUELIGHT_ASSIGN(const TracedRun run, trace.run(result.run, Trace::Detail::kInputs));
  CUELIGHT_ASSIGN(const Model model, subject.load(trace, run.model));
  std::optional<Model> reference;
  if (options.compares) {
    CUELIGHT_ASSIGN(reference, runtime.load(trace, run.model));
  }
  CUELIGHT_ASSIGN(const Inputs inputs,
                  subject.adapt(run.inputs, reference.value_or(model).info(), model.info()));
  CUELIGHT_ASSIGN(const auto graph, graph_of(model));
  Reducer reducer(subject, model, *graph, options, work, result);
  CUELIGHT_TRY(reducer.observe(inputs, reference, run.inputs));
  CUELIGHT_ASSIGN(const TestCase test, reducer.shrink());

  CUELIGHT_TRY(expect_empty_folder(folder));
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return unavailable("cannot make {}: {}", folder.string(), error.message());
  CUELIGHT_TRY(write_case(test, folder));
  result.has_expected_outputs = !test.expected.empty();
  result.options = options_text(model.info());
  return result;
}

}  // namespace cuelight::diagnosis
