#include "cuelight/actors/observe/report_channel.h"

#include "cuelight/actors/system/guarded.h"

namespace cuelight {
namespace {

constexpr size_t kBytesPerReport = 1024;  // So that reports with no tensors are bounded too.

size_t bytes_in(const std::vector<Operand>& operands) {
  size_t bytes = 0;
  for (const Operand& operand : operands) bytes += operand.tensor.bytes().size();
  return bytes;
}

size_t bytes_in(const InputReport& report) { return report.input.tensor.bytes().size(); }

size_t bytes_in(const NodeReport& report) {
  return bytes_in(report.inputs) + bytes_in(report.outputs) + bytes_in(report.watched);
}

size_t bytes_in(const RunReport& report) {
  size_t bytes = 0;
  for (const PartReport& part : report.parts) bytes += part.timeline.size() * sizeof(StepTime);
  for (const NamedTensor& input : report.inputs) bytes += input.tensor.bytes().size();
  for (const RunMessage& message : report.messages)
    bytes += sizeof message + message.frame.words().size_bytes();
  return bytes;
}

size_t credit_for(const Report& report) {
  return kBytesPerReport + std::visit([](const auto& kind) { return bytes_in(kind); }, report);
}

Status call_subscriber(Subscriber& subscriber, const Report& report) {
  if (const auto* node = std::get_if<NodeReport>(&report)) return subscriber.node_ran(*node);
  if (const auto* run = std::get_if<RunReport>(&report)) return subscriber.run_ended(*run);
  const auto& [run, input] = std::get<InputReport>(report);
  return subscriber.input_is_not_finite(run, input);
}

}  // namespace

void ReportChannel::set_variant(wire::Message::Builder out, const Report& report) {
  if (const auto* node = std::get_if<NodeReport>(&report)) return out.setNodeRan(index_of(node->node));
  if (const auto* input = std::get_if<InputReport>(&report))
    return out.setInputIsNotFinite(input->input.slot);
  out.setRunEnded();
}

void ReportChannel::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (status_) status_ = Failure(error);
  has_failed_ = true;
  changed_.notify_all();
}

uint64_t ReportChannel::begin_run() {
  const std::lock_guard lock(mutex_);
  return runs_begun_++;
}

void ReportChannel::end_run() {
  const std::lock_guard lock(mutex_);
  ++runs_ended_;
  changed_.notify_all();
}

bool ReportChannel::has_runs() const {
  const std::lock_guard lock(mutex_);
  return runs_ended_ != runs_begun_;
}

bool ReportChannel::is_closed() const {
  const std::lock_guard lock(mutex_);
  return is_closed_;
}

bool ReportChannel::has_caught_up() const {
  const std::lock_guard lock(mutex_);
  return credit_taken_ == 0;
}

bool ReportChannel::need_not_wait(size_t credit) const {
  // A report of more than the whole credit goes alone.
  return has_failed_ || credit_taken_ == 0 || credit_taken_ + credit <= kCreditBytes;
}

void ReportChannel::take_credit_and_transmit(RunId run, Report report) {
  if (has_failed_) return;
  const size_t credit = credit_for(report);
  transmit(run, std::make_shared<Delivery>(std::move(report), credit));
  credit_taken_ += credit;
  ++sent_;
}

void ReportChannel::send(RunId run, Report report, const std::stop_token& cancel) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, cancel, [this, credit = credit_for(report)] { return need_not_wait(credit); });
  take_credit_and_transmit(run, std::move(report));
}

bool ReportChannel::try_to_send(RunId run, Report& report, std::chrono::nanoseconds timeout) {
  std::unique_lock lock(mutex_);
  const auto can_send = [this, credit = credit_for(report)] { return need_not_wait(credit); };
  if (timeout.count() > 0 ? !changed_.wait_for(lock, timeout, can_send) : !can_send()) return false;
  take_credit_and_transmit(run, std::exchange(report, {}));
  return true;
}

void ReportChannel::send_past_credit(RunId run, Report report) {
  const std::lock_guard lock(mutex_);
  take_credit_and_transmit(run, std::move(report));
}

void ReportChannel::forward(Report report, std::function<void()> taken) {
  std::unique_lock lock(mutex_);
  if (is_closed_) {
    lock.unlock();
    return taken();
  }
  transmit({}, std::make_shared<Delivery>(std::move(report), 0, std::move(taken)));
  ++sent_;
}

void ReportChannel::give_back(size_t credit) {
  const std::lock_guard lock(mutex_);
  credit_taken_ -= std::min(credit, credit_taken_);
  ++handled_;
  changed_.notify_all();
}

Status ReportChannel::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, sent = sent_] { return handled_ >= sent; });
  return status_;
}

void ReportChannel::close_with(const std::function<void()>& last) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return runs_ended_ == runs_begun_; });
  if (std::exchange(is_closed_, true)) return;
  last();
  ++sent_;
}

class SubscriberChannel::SubscriberActor final : public ProtocolActor {
 public:
  SubscriberActor(Subscriber& subscriber, ReportChannel& channel, const Services& services)
      : ProtocolActor("subscriber", services), subscriber_(subscriber), channel_(channel) {}

 private:
  void handle(RunId, wire::Message::Reader message, const Frame& frame) override {
    if (message.isQuit()) {
      call([&] { return subscriber_.detach(); });
      quit();
      return channel_.give_back(0);
    }
    const std::shared_ptr<Delivery> delivery = read_delivery(message, frame);
    if (!channel_.has_failed()) call([&] { return call_subscriber(subscriber_, delivery->report); });
    delivery->report = {};  // Its tensors go before its credit comes back.
    if (delivery->taken) std::exchange(delivery->taken, nullptr)();
    channel_.give_back(delivery->credit);
  }

  static std::shared_ptr<Delivery> read_delivery(wire::Message::Reader message, const Frame& frame) {
    if (message.isNodeRan()) return NodeRanMessage::read(message, frame);
    if (message.isInputIsNotFinite()) return InputIsNotFiniteMessage::read(message, frame);
    if (message.isRunEnded()) return RunEndedMessage::read(message, frame);
    throw UnexpectedMessage();
  }

  template <class Call>
  void call(Call subscribers_code) {
    if (const Status status = guarded(subscribers_code); !status) channel_.fail(status.error());
  }

  Subscriber& subscriber_;
  ReportChannel& channel_;
};

SubscriberChannel::SubscriberChannel(Subscriber& subscriber, Interest interest, const Services& services)
    : ReportChannel(std::move(interest)),
      actor_(services.actors.spawn_on_own_thread(
          std::make_unique<SubscriberActor>(subscriber, *this, services))) {}

void SubscriberChannel::transmit(RunId run, std::shared_ptr<Delivery> delivery) {
  if (const auto* node = std::get_if<NodeReport>(&delivery->report))
    return actor_.send(NodeRanMessage::make(run, std::move(delivery), index_of(node->node)));
  if (const auto* input = std::get_if<InputReport>(&delivery->report))
    return actor_.send(InputIsNotFiniteMessage::make(run, std::move(delivery), input->input.slot));
  actor_.send(RunEndedMessage::make(run, std::move(delivery)));
}

Status SubscriberChannel::close() {
  close_with([this] { actor_.send(quit_frame()); });
  return flush();
}

void end_run(const RunSubscribers& subscribers) {
  for (const RunSubscriber& subscriber : subscribers) subscriber.channel->end_run();
}

void SubscriberList::add(std::shared_ptr<ReportChannel> channel) {
  const std::lock_guard lock(mutex_);
  channels_.push_back(std::move(channel));
}

void SubscriberList::remove(const std::shared_ptr<ReportChannel>& channel) {
  const std::lock_guard lock(mutex_);
  std::erase(channels_, channel);
}

bool SubscriberList::is_empty() {
  const std::lock_guard lock(mutex_);
  return channels_.empty();
}

RunSubscribers SubscriberList::begin_run() {
  const std::lock_guard lock(mutex_);
  RunSubscribers subscribers;
  subscribers.reserve(channels_.size());
  for (const std::shared_ptr<ReportChannel>& channel : channels_) {
    if (!channel->has_failed()) subscribers.push_back({channel, channel->begin_run()});
  }
  return subscribers;
}

}  // namespace cuelight
