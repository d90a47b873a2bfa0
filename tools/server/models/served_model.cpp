#include "server/models/served_model.h"

#include "cuelight/runtime/support/printable.h"
#include "server/limits.h"

namespace cuelight::server {
namespace {

// What a model takes at once on each of its devices. More would only wait there, out of reach of priorities.
constexpr size_t kRunsOnADevice = 4;

Result<Model> load_with_states(const Runtime& runtime, ServedModel::Source& source,
                               const ServedModel::Context& context) {
  ModelOptions options = context.options.model;
  options.cancel = context.cancel;
  if (!context.options.states.empty() && source.config.sequence_batching().state().empty()) {
    CUELIGHT_ASSIGN(Model plain, runtime.load(source.file, options));  // Only it can tell its inputs.
    CUELIGHT_ASSIGN(const size_t count,
                    configure_states(context.options.states, plain.info(), source.config));
    if (count == 0) {
      context.options.note(fmt::format("model '{}' has no input that --state names", printable(source.name)));
      return plain;
    }
  }
  CUELIGHT_ASSIGN(options.states, bind_states(runtime, source.config));
  return runtime.load(source.file, options);
}

Dispatcher::Settings dispatcher_settings(const ServedModel::Source& source, const ServerOptions& options,
                                         size_t most_running) {
  const size_t own_limit = source.config.dynamic_batching().default_queue_policy().max_queue_size();
  const int64_t most_rows = source.config.max_batch_size();
  return {.most_running = most_running,
          .most_waiting = std::min(own_limit > 0 ? own_limit : SIZE_MAX, options.limits.waiting_requests),
          .most_rows = !options.joins_requests ? 1
                       : most_rows > 0         ? std::min(most_rows, kMostJoinedRows)
                                               : kMostJoinedRows,
          .note = [&options, name = source.name](std::string_view text) {
            options.note(fmt::format("model '{}': {}", printable(name), text));
          }};
}

}  // namespace

Result<std::shared_ptr<ServedModel>> ServedModel::load(const Runtime& runtime, Source source,
                                                       const Context& context) {
  CUELIGHT_ASSIGN(Model model, load_with_states(runtime, source, context));
  for (const auto& state : source.config.sequence_batching().state()) {
    auto& listed = *source.config.mutable_output();
    const auto found = std::ranges::find(listed, state.output_name(), &inference::OutputConfig::name);
    if (found == listed.end()) continue;
    listed.erase(found);
    context.options.note(fmt::format("model '{}': output '{}' is left out, as it goes to a state",
                                     printable(source.name), printable(state.output_name())));
  }
  std::vector<Port> outputs = model.info().outputs;
  if (std::ranges::any_of(outputs, [](const Port& output) { return !output.dtype || !output.dims; })) {
    CUELIGHT_ASSIGN(outputs, model.infer_outputs());
  }
  Result<ServedPorts> ports = ServedPorts::create(model.info().inputs, outputs, source.folder, source.config);
  if (!ports) return within(source.file.string(), ports.error());
  for (const std::string& output : ports->left_out())
    context.options.note(
        fmt::format("model '{}': output '{}' is left out, as the protocol cannot carry its type",
                    printable(source.name), printable(output)));
  source.config.set_name(source.name);
  source.config.set_platform("onnxruntime_onnx");  // Clients take it for the file's format.
  source.config.set_backend("onnxruntime");
  CUELIGHT_ASSIGN(const std::vector<PartInfo> parts, model.parts());
  const auto served =
      std::make_shared<ServedModel>(std::move(model), std::move(*ports), std::move(source), context,
                                    kRunsOnADevice * std::max<size_t>(parts.size(), 1));
  if (served->sequences_) CUELIGHT_TRY(served->sequences_->check_controls());
  // A run's record would lack the values that its state tensors had.
  if (context.traces && served->config().sequence_batching().state().empty()) {
    const Source& own = served->source_;
    CUELIGHT_ASSIGN(served->subject_,
                    TraceKeeper::subject_for(served->model_, fmt::format("{}.{}", own.name, own.version),
                                             own.statistics));
  }
  return served;
}

ServedModel::ServedModel(Model model, ServedPorts ports, Source source, const Context& context,
                         size_t most_running)
    : options_(context.options),
      model_(std::move(model)),
      ports_(std::move(ports)),
      source_(std::move(source)),
      traces_(context.traces),
      dispatcher_(model_, *source_.statistics, dispatcher_settings(source_, options_, most_running)) {
  if (source_.config.has_sequence_batching())
    sequences_.emplace(model_, source_.config.sequence_batching(), options_.limits.sequences,
                       *source_.statistics);
}

void ServedModel::infer(InferRequest request, const InferCallback& done) {
  const Status taken = submit(request, done);
  if (taken) return;
  count(false, Clock::now() - request.arrival, {}, 0);
  done(Failure(taken.error()));
}

Status ServedModel::submit(InferRequest& request, const InferCallback& done) {
  CUELIGHT_TRY(ports_.adapt(request));
  const inference::DynamicBatching& batching = source_.config.dynamic_batching();
  const auto& policy = batching.default_queue_policy();
  const auto after = [&](uint64_t microseconds) {
    const std::chrono::duration<double, std::micro> asked(microseconds);
    return request.arrival + (microseconds > 0 && asked < options_.timeout
                                  ? std::chrono::ceil<Clock::duration>(asked)
                                  : options_.timeout);
  };
  const Clock::time_point deadline = after(request.timeout_microseconds);
  const bool rejects = policy.timeout_action() == inference::DynamicBatching::QueuePolicy::REJECT;
  const uint64_t priority = request.priority > 0 ? request.priority : batching.default_priority_level();

  Dispatcher::Job job{
      .inputs = std::move(request.inputs),
      .priority = priority > 0 ? priority : UINT64_MAX,
      .deadline = deadline,
      .start_by = std::min(deadline, after(rejects ? policy.default_timeout_microseconds() : 0)),
      .is_abandoned = std::move(request.is_abandoned)};
  job.done = [this, done, arrival = request.arrival, id = std::move(request.id),
              wanted = std::move(request.outputs),
              are_binary = request.are_outputs_binary](const Inputs& inputs, const Dispatcher::Ended& ended) {
    const Clock::duration latency = Clock::now() - arrival;
    if (subject_ && ended.has_run)
      traces_->consider(subject_, inputs, ended.outputs, latency, ended.computing);
    auto selected = ended.outputs.and_then(
        [&](const std::vector<Tensor>& outputs) { return ports_.select(outputs, wanted, are_binary); });
    count(selected.has_value(), latency, ended.computing,
          source_.config.max_batch_size() > 0 ? rows_of(inputs) : 1);
    if (!selected) return done(Failure(selected.error()));
    done(InferResponse{source_.name, std::to_string(source_.version), id, std::move(*selected)});
  };
  return sequences_ ? sequences_->submit(request, std::move(job), dispatcher_)
                    : dispatcher_.submit(std::move(job));
}

void ServedModel::count(bool has_succeeded, Clock::duration latency, Clock::duration computing,
                        int64_t rows) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const auto& bounds = Statistics::kLatencyBounds;
  source_.statistics->update([&](Statistics::Figures& figures) {
    figures.last_milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
    (has_succeeded ? figures.successes : figures.failures).add(latency);
    if (!has_succeeded) return;
    figures.queueing.add(latency - computing);
    figures.computing.add(computing);
    figures.rows += rows;
    ++figures.latencies[std::ranges::lower_bound(bounds, std::chrono::duration<double>(latency).count()) -
                        bounds.begin()];
  });
}

}  // namespace cuelight::server
