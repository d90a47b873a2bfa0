#pragma once

#include <list>

#include "cuelight/actors/cluster/deployment.h"
#include "cuelight/actors/observe/observation.h"

namespace cuelight {

// Lets a model's subscribers see its runs on one pipeline as if they ran here: by the whole graph's ids, part
// after part, once each, and by this process's clock. A report keeps its worker's credit until it has been
// dealt with.
class ReportMerger {
  // One subscriber, on every part.
  struct RemoteSubscription {
    std::weak_ptr<ReportChannel> channel;
    std::vector<ReportReader> readers;  // By part.
  };

  struct ReceivedReport {
    size_t listener = 0;
    Report report;
    std::function<void()> acknowledge;
    Instant arrival;
  };

 public:
  // An observed run, for as long as it is on the pipeline.
  class Run {
   public:
    Run(ReportMerger& merger, RunId id, Observation& observation);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

    void write_listeners(wire::Message::Remote::Builder out) const;
    // Of the part whose turn it is.
    void note_reply(const std::string& actor, const Frame& frame);
    // A part has replied, so the next one's reports may follow.
    void pass_turn();

   private:
    friend class ReportMerger;
    void deliver(size_t part, ReceivedReport received);
    void note(RunMessage message);
    void merge_part_report(size_t listener, RunReport report, Instant arrival);

    ReportMerger& merger_;
    RunId id_;
    Observation& observation_;
    std::vector<uint64_t> subscriptions_;            // By listener.
    std::vector<std::vector<ReceivedReport>> held_;  // By part.
    size_t turn_ = 0;
    bool has_messages_ = false;                            // Of the part whose turn it is.
    Instant earliest_ = std::chrono::steady_clock::now();  // For that part to have begun.
    Instant latest_end_ = earliest_;
    // By part, where a timeline is wanted: the place of its last report among the run's, and its outputs'
    // types.
    std::vector<std::pair<size_t, std::vector<TensorType>>> senders_;
    // Of shards, which ran at the same time. Each has the latest exchange that its shard had received by
    // then.
    std::vector<std::pair<std::pair<uint64_t, uint64_t>, RunMessage>> shard_messages_;
    std::pair<uint64_t, uint64_t> latest_exchange_;
  };

  ReportMerger(const Partition& partition, std::vector<PartLink>& links, MessageLog& messages)
      : partition_(partition), links_(links), messages_(messages) {}

  std::unique_ptr<Run> begin(RunId id, Observation& observation);
  // A report, or `observingFailed`.
  Status handle(size_t part, const LinkMessage& incoming);

 private:
  uint64_t subscription_for(const std::shared_ptr<ReportChannel>& channel);
  void drop_closed_subscriptions();

  const Partition& partition_;
  std::vector<PartLink>& links_;
  MessageLog& messages_;
  std::map<uint64_t, RemoteSubscription> subscriptions_;
  uint64_t last_subscription_ = 0;
  std::list<Run*> runs_;
};

// What a subscriber's actor calls when it has dealt with the report in `incoming`. A watcher gives the part's
// id.
std::function<void()> acknowledger_for(const LinkMessage& incoming, uint64_t part_id = 0);
void shift_times(PartReport& report, std::chrono::nanoseconds by);

}  // namespace cuelight
