#include "cuelight/actors/cluster/report_merger.h"

#include "cuelight/actors/system/message_log.h"

namespace cuelight {
namespace {

Interest interest_in(const Part& part, const Interest& whole) {
  Interest interest = whole;
  interest.nodes.clear();
  interest.records_tensors = false;  // The client has the model's, and is to carry no others.
  std::map<ValueId, ValueId> own_values;
  for (const ValueId value : part.whole_values.ids()) own_values.emplace(part.whole_values[value], value);
  for (const NodeId node : part.whole_nodes.ids()) {
    const auto found = whole.nodes.find(part.whole_nodes[node]);
    if (found == whole.nodes.end()) continue;
    Interest::Wish& wish = interest.nodes[node] = {found->second.inputs, found->second.outputs};
    for (const ValueId watched : found->second.watched) {
      if (const auto own = own_values.find(watched); own != own_values.end())
        wish.watched.push_back(own->second);
    }
  }
  return interest;
}

void use_whole_ids(const Part& part, NodeReport& report) {
  report.node = part.whole_nodes[report.node];
  for (std::vector<Operand>* operands : {&report.inputs, &report.outputs, &report.watched}) {
    for (Operand& operand : *operands) operand.value = part.whole_values[operand.value];
  }
}

std::vector<PartReport::Source> sources_of(
    const Partition& partition, size_t part,
    std::span<const std::pair<size_t, std::vector<TensorType>>> senders) {
  std::map<size_t, size_t> bytes;
  for (const auto& [from, to] : partition.crossings) {
    if (to.part != part || from.part == Terminal::kCaller) continue;
    const auto& [place, types] = senders[from.part];
    if (from.port < types.size()) bytes[place] += types[from.port].byte_size();
  }
  std::vector<PartReport::Source> sources;
  sources.reserve(bytes.size());
  for (const auto& [sender, sent] : bytes) sources.push_back({sender, sent});
  return sources;
}

}  // namespace

void shift_times(PartReport& report, std::chrono::nanoseconds by) {
  report.begin += by;
  report.end += by;
  for (StepTime& time : report.timeline) {
    time.begin += by;
    time.end += by;
  }
}

std::function<void()> receipt_for(const LinkMessage& letter, uint64_t berth) {
  const wire::Message::Remote::Reader remote = letter.message.getRemote();
  return [link = letter.link, berth, subscription = remote.getSubscription(), credit = remote.getCredit()] {
    link.send(make_frame({}, [&](auto out) {
      out.setReportTaken();
      out.initRemote().setSubscription(subscription);
      out.getRemote().setBerth(berth);
      out.getRemote().setCredit(credit);
    }));
  };
}

std::unique_ptr<ReportMerger::Run> ReportMerger::begin(RunId id, Observation& observation) {
  drop_closed_taps();
  return std::make_unique<Run>(*this, id, observation);
}

void ReportMerger::drop_closed_taps() {
  std::erase_if(taps_, [&](const auto& entry) {
    if (!entry.second.channel.expired()) return false;
    for (const PartLink& station : stations_) {
      station.link.send([&](auto out) {
        out.setUnsubscribe();
        out.initRemote().setSubscription(entry.first);
      });
    }
    return true;
  });
}

uint64_t ReportMerger::tap_for(const std::shared_ptr<ReportChannel>& channel) {
  for (const auto& [id, tap] : taps_) {
    if (tap.channel.lock() == channel) return id;
  }
  taps_.emplace(++last_tap_, Tap{channel, std::vector<ReportReader>(stations_.size())});
  for (size_t part = 0; part < stations_.size(); ++part) {
    stations_[part].link.send([&](auto out) {
      write_interest(out.initSubscribe(), interest_in(partition_.parts[part], channel->interest()));
      out.initRemote().setSubscription(last_tap_);
    });
  }
  return last_tap_;
}

Status ReportMerger::take(size_t part, const LinkMessage& letter) {
  const wire::Message::Remote::Reader remote = letter.message.getRemote();
  if (!remote.hasReport() && !letter.message.isObservingFailed()) return letter.unexpected();
  const auto tap = taps_.find(remote.getSubscription());
  if (tap == taps_.end()) return {};
  if (letter.message.isObservingFailed()) {
    const Status status = read_status(letter.message.getObservingFailed());
    if (const auto channel = tap->second.channel.lock(); channel && !status)
      channel->fail(within("worker " + stations_[part].offer.host.name, status.error()).value());
    return {};
  }

  CUELIGHT_ASSIGN(Report report, tap->second.readers[part].read(remote.getReport(), letter.cargo(),
                                                                *partition_.parts[part].plan.graph));
  const uint64_t number = std::visit([](const auto& kind) { return kind.run; }, report);
  for (Run* run : runs_) {
    const size_t listener = std::ranges::find(run->taps_, tap->first) - run->taps_.begin();
    if (listener == run->taps_.size() || run->observation_.listeners()[listener].run != number) continue;
    if (part < run->turn_) return letter.unexpected();
    Parcel parcel{listener, std::move(report), receipt_for(letter), std::chrono::steady_clock::now()};
    part == run->turn_ ? run->deliver(std::move(parcel)) : run->held_[part].push_back(std::move(parcel));
    return {};
  }
  receipt_for(letter)();  // Its run has left.
  return {};
}

ReportMerger::Run::Run(ReportMerger& relay, RunId id, Observation& observation)
    : relay_(relay),
      id_(id),
      observation_(observation),
      held_(relay.stations_.size()),
      senders_(relay.stations_.size()) {
  observation.begin_attempt();
  for (const SubscriberList::Listener& listener : observation.listeners())
    taps_.push_back(relay.tap_for(listener.channel));
  relay.runs_.push_back(this);
}

ReportMerger::Run::~Run() {
  relay_.runs_.remove(this);
  for (const std::vector<Parcel>& parcels : held_) {
    for (const Parcel& parcel : parcels) parcel.taken();
  }
}

void ReportMerger::Run::write_listeners(wire::Message::Remote::Builder out) const {
  auto listeners = out.initListeners(taps_.size());
  for (unsigned index = 0; index < listeners.size(); ++index) {
    listeners[index].setSubscription(taps_[index]);
    listeners[index].setRun(observation_.listeners()[index].run);
  }
}

void ReportMerger::Run::pass_turn() {
  has_messages_ = false;
  earliest_ = latest_end_;
  if (++turn_ == held_.size()) return;
  for (Parcel& parcel : std::exchange(held_[turn_], {})) deliver(std::move(parcel));
}

void ReportMerger::Run::deliver(Parcel parcel) {
  if (auto* node = std::get_if<NodeReport>(&parcel.report)) {
    use_whole_ids(relay_.partition_.parts[turn_], *node);
    const Host& host = relay_.stations_[turn_].offer.host;
    node->worker = host.name;
    if (node->device.empty()) node->device = host.device;
    if (observation_.is_news(parcel.listener, *node)) {
      return observation_.listeners()[parcel.listener].channel->pass_on(std::move(parcel.report),
                                                                        std::move(parcel.taken));
    }
  } else if (auto* run = std::get_if<RunReport>(&parcel.report)) {
    take_part(parcel.listener, std::move(*run), parcel.came);
  }
  // A part's inputs are not the model's, which the client scans itself.
  parcel.taken();
}

void ReportMerger::Run::take_part(size_t listener, RunReport report, Instant came) {
  PartLink& station = relay_.stations_[turn_];
  if (report.is_recorded && !std::exchange(has_messages_, true)) {
    for (const RunMessage& message : report.messages)
      relay_.messages_.note(id_, fmt::format("{} on {}", message.actor, station.offer.host.name),
                            message.frame);
  }
  if (report.parts.empty()) return;
  // Clocks drift, but a part begins after the one before has ended, and ends before its report comes.
  station.clock_offset = std::max(std::min(station.clock_offset, came - report.parts.back().end),
                                  earliest_ - report.parts.front().begin);
  for (PartReport& part : report.parts) {
    shift_times(part, station.clock_offset);
    for (StepTime& time : part.timeline) {
      if (time.node != kNoNode) time.node = relay_.partition_.parts[turn_].whole_nodes[time.node];
    }
    latest_end_ = part.end;
    part.worker = station.offer.host.name;
    part.sources.clear();
    if (&part == report.parts.data()) part.sources = sources_of(relay_.partition_, turn_, senders_);
    // A stage's outputs are not its part's.
    if (part.schedule && !part.stage) senders_[turn_].second = part.schedule->output_types;
    senders_[turn_].first = observation_.add_part(listener, std::move(part));
  }
}

}  // namespace cuelight
