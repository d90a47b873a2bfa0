#include "cuelight/actors/cluster/report_merger.h"

#include "cuelight/actors/system/message_log.h"

namespace cuelight {
namespace {

Interest interest_in(const Part& part, const Interest& whole) {
  Interest interest = whole;
  interest.nodes.clear();
  interest.records_tensors = false;  // The client has the model's, and is to carry no others.
  // The first shard sees all tensors. Another may be the only one in which a node fails.
  if (part.plan.options.shard && part.plan.options.shard->index > 0) {
    interest.scan = Interest::Scan::kNone;
    return interest;
  }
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

std::function<void()> acknowledger_for(const LinkMessage& incoming, uint64_t part_id) {
  const wire::Message::Remote::Reader remote = incoming.message.getRemote();
  return
      [link = incoming.link, part_id, subscription = remote.getSubscription(), credit = remote.getCredit()] {
        link.send(make_frame({}, [&](auto out) {
          out.setReportTaken();
          out.initRemote().setSubscription(subscription);
          out.getRemote().setPartId(part_id);
          out.getRemote().setCredit(credit);
        }));
      };
}

std::unique_ptr<ReportMerger::Run> ReportMerger::begin(RunId id, Observation& observation) {
  drop_closed_subscriptions();
  return std::make_unique<Run>(*this, id, observation);
}

void ReportMerger::drop_closed_subscriptions() {
  std::erase_if(subscriptions_, [&](const auto& entry) {
    if (!entry.second.channel.expired()) return false;
    for (const PartLink& part_link : links_) {
      part_link.link.send([&](auto out) {
        out.setUnsubscribe();
        out.initRemote().setSubscription(entry.first);
      });
    }
    return true;
  });
}

uint64_t ReportMerger::subscription_for(const std::shared_ptr<ReportChannel>& channel) {
  for (const auto& [id, subscription] : subscriptions_) {
    if (subscription.channel.lock() == channel) return id;
  }
  subscriptions_.emplace(++last_subscription_,
                         RemoteSubscription{channel, std::vector<ReportReader>(links_.size())});
  for (size_t part = 0; part < links_.size(); ++part) {
    links_[part].link.send([&](auto out) {
      write_interest(out.initSubscribe(), interest_in(partition_.parts[part], channel->interest()));
      out.initRemote().setSubscription(last_subscription_);
    });
  }
  return last_subscription_;
}

Status ReportMerger::handle(size_t part, const LinkMessage& incoming) {
  const wire::Message::Remote::Reader remote = incoming.message.getRemote();
  if (!remote.hasReport() && !incoming.message.isObservingFailed()) return incoming.unexpected();
  const auto subscription = subscriptions_.find(remote.getSubscription());
  if (subscription == subscriptions_.end()) return {};  // It has been unsubscribed meanwhile.
  if (incoming.message.isObservingFailed()) {
    const Status status = read_status(incoming.message.getObservingFailed());
    if (const auto channel = subscription->second.channel.lock(); channel && !status)
      channel->fail(within("worker " + links_[part].offer.host.name, status.error()).value());
    return {};
  }

  CUELIGHT_ASSIGN(Report report,
                  subscription->second.readers[part].read(remote.getReport(), incoming.payload(),
                                                          *partition_.parts[part].plan.graph));
  const uint64_t number = std::visit([](const auto& kind) { return kind.run; }, report);
  for (Run* run : runs_) {
    const size_t listener =
        std::ranges::find(run->subscriptions_, subscription->first) - run->subscriptions_.begin();
    if (listener == run->subscriptions_.size() || run->observation_.subscribers()[listener].run != number)
      continue;
    if (part < run->turn_) return incoming.unexpected();
    ReceivedReport received{listener, std::move(report), acknowledger_for(incoming),
                            std::chrono::steady_clock::now()};
    // The first shard may be waiting for this one, which must therefore get its credit back.
    const bool is_due = part == run->turn_ || (partition_.is_sharded() && incoming.message.isNodeRan());
    is_due ? run->deliver(part, std::move(received)) : run->held_[part].push_back(std::move(received));
    return {};
  }
  acknowledger_for(incoming)();  // Its run has left.
  return {};
}

ReportMerger::Run::Run(ReportMerger& merger, RunId id, Observation& observation)
    : merger_(merger),
      id_(id),
      observation_(observation),
      held_(merger.links_.size()),
      senders_(merger.links_.size()) {
  observation.begin_attempt();
  for (const RunSubscriber& listener : observation.subscribers())
    subscriptions_.push_back(merger.subscription_for(listener.channel));
  merger.runs_.push_back(this);
}

ReportMerger::Run::~Run() {
  merger_.runs_.remove(this);
  std::ranges::stable_sort(shard_messages_, {}, [](const auto& entry) { return entry.first; });
  for (const auto& [exchange, message] : shard_messages_)
    merger_.messages_.note(id_, message.actor, message.frame);
  for (const std::vector<ReceivedReport>& reports : held_) {
    for (const ReceivedReport& received : reports) received.acknowledge();
  }
}

void ReportMerger::Run::write_listeners(wire::Message::Remote::Builder out) const {
  auto listeners = out.initListeners(subscriptions_.size());
  for (unsigned index = 0; index < listeners.size(); ++index) {
    listeners[index].setSubscription(subscriptions_[index]);
    listeners[index].setRun(observation_.subscribers()[index].run);
  }
}

// A shard sends a tensor before it receives that or any later one, so this order respects cause and effect.
void ReportMerger::Run::note(RunMessage message) {
  if (!merger_.partition_.is_sharded()) return merger_.messages_.note(id_, message.actor, message.frame);
  FrameReader reader(message.frame);
  const wire::Message::Reader read = reader.message();
  if (read.getRemote().hasShare()) {
    const wire::Share::Reader share = read.getRemote().getShare();
    latest_exchange_ = std::max(latest_exchange_, {share.getPass(), share.getExchange()});
  }
  shard_messages_.emplace_back(latest_exchange_, std::move(message));
  // All shards have their submits before the first takes its turn.
  latest_exchange_ = std::max(latest_exchange_, {0, 1});
}

void ReportMerger::Run::note_reply(const std::string& actor, const Frame& frame) {
  latest_exchange_ = {UINT64_MAX, 0};
  note({actor, frame});
}

void ReportMerger::Run::pass_turn() {
  has_messages_ = false;
  latest_exchange_ = {};
  if (!merger_.partition_.is_sharded()) earliest_ = latest_end_;
  if (++turn_ == held_.size()) return;
  for (ReceivedReport& received : std::exchange(held_[turn_], {})) deliver(turn_, std::move(received));
}

void ReportMerger::Run::deliver(size_t part, ReceivedReport received) {
  if (auto* node = std::get_if<NodeReport>(&received.report)) {
    use_whole_ids(merger_.partition_.parts[part], *node);
    const Host& host = merger_.links_[part].offer.host;
    node->worker = host.name;
    if (node->device.empty()) node->device = host.device;
    if (observation_.is_first_report(received.listener, *node)) {
      return observation_.subscribers()[received.listener].channel->forward(std::move(received.report),
                                                                            std::move(received.acknowledge));
    }
  } else if (auto* run = std::get_if<RunReport>(&received.report)) {
    merge_part_report(received.listener, std::move(*run), received.arrival);
  }
  // A part's inputs are not the model's, which the client scans itself.
  received.acknowledge();
}

void ReportMerger::Run::merge_part_report(size_t listener, RunReport report, Instant arrival) {
  PartLink& part_link = merger_.links_[turn_];
  if (report.is_recorded && !std::exchange(has_messages_, true)) {
    for (const RunMessage& message : report.messages)
      note({fmt::format("{} on {}", message.actor, part_link.offer.host.name), message.frame});
  }
  if (report.parts.empty()) return;
  // Clocks drift, but a part begins after the one before has ended, and ends before its report comes.
  part_link.clock_offset = std::max(std::min(part_link.clock_offset, arrival - report.parts.back().end),
                                    earliest_ - report.parts.front().begin);
  for (PartReport& part : report.parts) {
    shift_times(part, part_link.clock_offset);
    for (StepTime& time : part.timeline) {
      if (time.node != kNoNode) time.node = merger_.partition_.parts[turn_].whole_nodes[time.node];
    }
    latest_end_ = part.end;
    part.worker = part_link.offer.host.name;
    part.sources.clear();
    if (&part == report.parts.data()) part.sources = sources_of(merger_.partition_, turn_, senders_);
    // A stage's outputs are not its part's.
    if (part.schedule && !part.stage) senders_[turn_].second = part.schedule->output_types;
    senders_[turn_].first = observation_.add_part(listener, std::move(part));
  }
}

}  // namespace cuelight
