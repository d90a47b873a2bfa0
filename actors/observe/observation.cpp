#include "cuelight/actors/observe/observation.h"

#include "cuelight/actors/system/guarded.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/system/message_log.h"

namespace cuelight {
namespace {

// A timeline and a record's messages are held until the run ends, and a loop may go on for minutes.
constexpr size_t kMostTimedPasses = 20000;

Instant instant_now() { return std::chrono::steady_clock::now(); }

bool wants_record(const Interest& interest, bool has_failed) {
  return interest.record == Interest::Record::kAlways ||
         (has_failed && interest.record == Interest::Record::kOnFailure);
}

}  // namespace

// Stops the run's deadline for as long as it lives.
class Observation::Pause {
 public:
  explicit Pause(Observation& run) : run_(run) {
    const std::lock_guard lock(run_.pause_mutex_);
    if (run_.paused_streams_++ == 0) run_.paused_since_ = instant_now();
  }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() {
    const std::lock_guard lock(run_.pause_mutex_);
    if (--run_.paused_streams_ == 0) run_.paused_for_ += instant_now() - run_.paused_since_;
  }

 private:
  Observation& run_;
};

Observation::Observation(RunId run, RunSubscribers subscribers, const Graph& graph, const Request& request,
                         std::stop_token cancel, const Services& services)
    : run_(run),
      subscribers_(std::move(subscribers)),
      graph_(graph),
      inputs_(request.inputs),
      known_(request.known),
      shard_(request.shard),
      cancel_(std::move(cancel)),
      services_(services),
      parts_(subscribers_.size()) {}

Observation::~Observation() {
  services_.messages.close(pass_id_);
  services_.messages.close(run_);
  end_run(subscribers_);
}

std::chrono::nanoseconds Observation::time_on_subscribers() const {
  const std::lock_guard lock(pause_mutex_);
  return paused_streams_ > 0 ? paused_for_ + (instant_now() - paused_since_) : paused_for_;
}

// Whatever goes wrong here fails the subscribers, and the run goes on.
template <class Work>
void Observation::report(Work work) {
  const Status status = guarded(work);
  if (status) return;
  for (const auto& subscriber : subscribers_) subscriber.channel->fail(status.error());
}

void Observation::begin(const SharedSchedule& schedule) {
  is_recorded_ = std::ranges::any_of(subscribers_, [](const auto& subscriber) {
    return subscriber.channel->interest().record != Interest::Record::kNever;
  });
  if (is_recorded_) services_.messages.open(run_);
  report([&] { return report_inputs(); });
  if (schedule) watch_steps(schedule);
}

void Observation::watch_steps(const SharedSchedule& schedule) {
  bound_ = schedule;
  const auto wants_timeline = [](const auto& subscriber) { return subscriber.channel->interest().timeline; };
  if (passes_ <= kMostTimedPasses && std::ranges::any_of(subscribers_, wants_timeline))
    timeline_.resize(bound_->schedule().program.steps.size());
  const auto whole_weight = [this](ValueId value) {
    return shard_->whole_weight(pass_.whole(value), cancel_);
  };
  nodes_.emplace(run_, subscribers_, *bound_, pass_.stage ? pass_inputs_ : inputs_,
                 services_.device.target().evaluate, whole_weight, cancel_, pass_);
  report([&] {
    if (nodes_->report_start(has_met_non_finite_)) has_met_non_finite_ = true;
    return Status();
  });
}

void Observation::begin_pass(RunId id, uint32_t number, StagePass pass, const SharedSchedule& schedule,
                             const Feeds& inputs) {
  pass_ = pass;
  pass_id_ = id;
  pass_stage_ = number;
  pass_inputs_ = inputs;
  pass_begin_ = instant_now();
  if (++passes_ <= kMostTimedPasses && is_recorded_) services_.messages.open(id);
  const Pause pause(*this);
  watch_steps(schedule);
}

void Observation::end_pass() {
  if (!bound_) return;
  for (const RunMessage& message : services_.messages.close(pass_id_))
    services_.messages.note(run_, message.actor, message.frame);
  for (size_t index = 0; index < subscribers_.size(); ++index) {
    if (!subscribers_[index].channel->interest().timeline) continue;
    if (passes_ <= kMostTimedPasses) parts_[index].push_back(own_part(instant_now()));
    if (passes_ == kMostTimedPasses + 1)
      services_.log.write(LogLevel::kWarning, "the timeline of a run ends after {} passes through its stages",
                          kMostTimedPasses);
  }
  nodes_.reset();
  bound_.reset();
  timeline_.clear();
  pass_inputs_.clear();
}

void Observation::node_ran(NodeId node, Iteration iteration, const StageValues& inputs,
                           const Result<StageValues>& outputs) {
  const Pause pause(*this);
  report([&] {
    report_node_between_stages(run_, subscribers_, graph_, node, iteration, inputs, outputs,
                               services_.device.target().evaluate, cancel_);
    return Status();
  });
}

Status Observation::report_inputs() {
  const auto scans = [](const auto& subscriber) {
    return subscriber.channel->interest().scan != Interest::Scan::kNone;
  };
  if (std::ranges::none_of(subscribers_, scans)) return {};
  for (size_t port = 0; port < inputs_.size(); ++port) {
    if (!inputs_[port]) continue;
    CUELIGHT_ASSIGN(const std::optional<Tensor> copy,
                    copy_if_not_finite(*inputs_[port], services_.device.target().evaluate));
    if (!copy) continue;
    has_met_non_finite_ = true;
    for (const auto& subscriber : subscribers_) {
      if (scans(subscriber))
        subscriber.channel->send(run_, InputReport{subscriber.run, {port, graph_.inputs[port].value, *copy}},
                                 cancel_);
    }
  }
  return {};
}

bool Observation::is_first_report(size_t subscriber, const NodeReport& report) {
  return reported_.emplace(subscriber, report.node, report.cause, report.iteration).second;
}

void Observation::begin_attempt() {
  for (std::vector<PartReport>& parts : parts_) parts.clear();
}

void Observation::step_begins(StepId step) {
  if (!timeline_.empty()) timeline_[step].begin = instant_now();
}

void Observation::step_ended(StepId step, const StepMemory& memory, const Status& status) {
  if (!timeline_.empty()) timeline_[step].end = instant_now();
  const bool is_hit = status && nodes_->is_hit(step, memory);
  if (is_hit) has_met_non_finite_ = true;
  if (status && !nodes_->has_reports(step, is_hit)) return;
  const Pause pause(*this);
  report([&] {
    status ? nodes_->report_step(step, &memory, is_hit)
           : nodes_->report_failure(step, memory, status.error());
    return Status();
  });
}

PartReport Observation::own_part(Instant end) {
  const Schedule& schedule = bound_->schedule();
  for (const StepId step : timeline_.ids()) {
    StepTime& time = timeline_[step];
    time.step = index_of(step);
    time.node = pass_.whole(schedule.program.steps[step].main);
    time.place = {index_of(schedule.placement.tasks[step].stream), schedule.wiring.task_index[step]};
  }
  PartReport part{.begin = pass_begin_, .end = end, .schedule = bound_->info()};
  if (pass_.stage) part.stage = pass_stage_;
  std::ranges::copy_if(timeline_, std::back_inserter(part.timeline),
                       [](const StepTime& time) { return time.end != Instant(); });
  return part;
}

Status Observation::fill_record(const Result<Answer>& answer, RunReport& report) {
  for (size_t port = 0; port < inputs_.size(); ++port) {
    if (!inputs_[port]) continue;
    CUELIGHT_ASSIGN(Tensor copy, Tensor::copy_of(inputs_[port]->type(), inputs_[port]->bytes()));
    report.inputs.push_back({graph_.inputs[port].port.name, std::move(copy)});
    if (!known_.empty()) report.known_inputs.push_back(known_[port]);
  }
  if (answer) std::ranges::transform(answer->outputs, std::back_inserter(report.output_hashes), hash_of);
  report.launch_order = launch_order_;
  return {};
}

void Observation::end(const Result<Answer>& answer) {
  report([&] {
    RunReport common{
        .outcome = answer ? Status() : Failure(answer.error()), .begin = begin_, .end = instant_now()};
    if (bound_) common.schedule = std::shared_ptr<const Schedule>(bound_, &bound_->schedule());
    const std::vector<RunMessage> messages = services_.messages.close(run_);

    for (size_t index = 0; index < subscribers_.size(); ++index) {
      ReportChannel& channel = *subscribers_[index].channel;
      RunReport report = common;
      report.run = subscribers_[index].run;
      report.parts = std::move(parts_[index]);
      if (bound_ && channel.interest().timeline) report.parts.push_back(own_part(report.end));
      report.is_recorded = wants_record(channel.interest(), !answer);
      if (report.is_recorded) report.messages = messages;
      if (report.is_recorded && channel.interest().records_tensors) {
        if (const Status filled = fill_record(answer, report); !filled) channel.fail(filled.error());
      }
      channel.send(run_, std::move(report), cancel_);
    }
    return Status();
  });
}

}  // namespace cuelight
