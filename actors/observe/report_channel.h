#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "cuelight/actors/system/services.h"
#include "cuelight/dump/report_wire.h"

namespace cuelight {

// The way to one subscriber. Reports take credit, which comes back when the subscriber has dealt with them,
// so a slow subscriber slows the runs and what waits for it stays small.
class ReportChannel {
 public:
  // Some dozen feature maps: enough to keep a disk busy while the next step computes.
  static constexpr size_t kCreditBytes = size_t{32} << 20;

  explicit ReportChannel(Interest interest) : interest_(std::move(interest)) {}
  virtual ~ReportChannel() = default;

  const Interest& interest() const { return interest_; }
  bool has_failed() const { return has_failed_; }
  virtual void fail(const Error& error);

  // Gives a run its number.
  uint64_t begin_run();
  // Waits for credit, unless the run is cancelled.
  virtual void send(RunId run, Report report, const std::stop_token& cancel);
  // Calls `work`, which reads or computes one node's tensors for that run, unless its report would be
  // dropped.
  virtual void prepare_report(uint64_t /*run*/, const std::function<void()>& work) { work(); }
  // For a report that has taken credit in another process. Calls `taken`, on any thread, once it is dealt
  // with.
  void forward(Report report, std::function<void()> taken);
  void give_back(size_t credit);
  void end_run();

  bool has_runs() const;
  bool is_closed() const;

 protected:
  struct Delivery final : Attachment {
    Delivery(Report report, size_t credit, std::function<void()> taken = nullptr)
        : report(std::move(report)), credit(credit), taken(std::move(taken)) {}
    Report report;
    size_t credit;
    std::function<void()> taken;
  };
  // The message that stands for the report.
  static void set_variant(wire::Message::Builder out, const Report& report);
  // Waits so long for credit. If that comes, or the channel fails, it takes the report and returns true.
  bool try_to_send(RunId run, Report& report, std::chrono::nanoseconds timeout);
  void send_past_credit(RunId run, Report report);
  bool has_caught_up() const;

  // Waits for the runs that have begun, and calls `last`. Reports that come later are dropped.
  void close_with(const std::function<void()>& last);
  // Waits until all that was sent is dealt with. The first error, if there was one.
  Status flush();

 private:
  // Under the lock, so that reports are handled in the order that flush() counts them in.
  virtual void transmit(RunId run, std::shared_ptr<Delivery> delivery) = 0;
  // Likewise.
  bool need_not_wait(size_t credit) const;
  void take_credit_and_transmit(RunId run, Report report);

  Interest interest_;
  std::atomic<bool> has_failed_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Status status_;
  bool is_closed_ = false;
  uint64_t runs_begun_ = 0;
  uint64_t runs_ended_ = 0;
  uint64_t sent_ = 0;
  uint64_t handled_ = 0;
  size_t credit_taken_ = 0;
};

// To a subscriber in this process, as an actor with a thread of its own.
class SubscriberChannel final : public ReportChannel {
 public:
  // `subscriber` must last until close() has returned.
  SubscriberChannel(Subscriber& subscriber, Interest interest, const Services& services);

  using ReportChannel::flush;
  // No run may begin afterwards.
  Status close();

 private:
  class SubscriberActor;
  using NodeRanMessage = TypedMessage<wire::Message::NODE_RAN, &wire::Message::Builder::setNodeRan, Delivery>;
  using InputIsNotFiniteMessage = TypedMessage<wire::Message::INPUT_IS_NOT_FINITE,
                                               &wire::Message::Builder::setInputIsNotFinite, Delivery>;
  using RunEndedMessage =
      TypedMessage<wire::Message::RUN_ENDED, &wire::Message::Builder::setRunEnded, Delivery>;

  void transmit(RunId run, std::shared_ptr<Delivery> delivery) override;

  ActorRef actor_;
};

// A subscriber that sees one run.
struct RunSubscriber {
  std::shared_ptr<ReportChannel> channel;
  uint64_t run = 0;  // As that subscriber counts.
};
using RunSubscribers = std::vector<RunSubscriber>;
// Once for each run that has begun, whatever became of it: closing a channel waits for this.
void end_run(const RunSubscribers& subscribers);

// The channels of one model.
class SubscriberList {
 public:
  void add(std::shared_ptr<ReportChannel> channel);
  void remove(const std::shared_ptr<ReportChannel>& channel);
  bool is_empty();
  // Begins a run on each.
  RunSubscribers begin_run();

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<ReportChannel>> channels_;
};

}  // namespace cuelight
