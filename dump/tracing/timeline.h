#pragma once

#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "cuelight/dump/profile.h"

namespace cuelight {

// Turns runs into the text of a Chrome trace, and sums up their steps' times.
class Timeline {
 public:
  static constexpr std::string_view kOpening = R"({"displayTimeUnit":"ns","traceEvents":[)";
  static constexpr std::string_view kClosing = "\n]}\n";

  // Times count from `origin`.
  Timeline(const ObservedModel& model, Instant origin);

  void add(const RunReport& report);
  // What has been made and not yet taken away. The whole is JSON once kClosing follows.
  std::string& text() { return text_; }
  std::vector<StepCost> costs() const;

 private:
  // All of a slice's event that is the same in each run, up to its last argument.
  struct Labels {
    struct Step {
      std::string label;
      std::vector<size_t> awaited_events;
      StepCost* cost = nullptr;  // Null until it has run.
    };

    std::weak_ptr<const ScheduleInfo> schedule;
    std::vector<Step> steps;
    std::vector<std::string> launches;  // Empty for one that is no super kernel.
  };

  struct Track {
    int process = 0;
    int number = 0;  // Unique in the file.
  };

  // The tracks of runs, or parts, that follow each other. Slices on one track may nest, but not otherwise
  // overlap.
  struct Lane {
    size_t index = 0;
    Instant free_from;
    Track whole;
    std::vector<Track> streams;
  };

  struct Process {
    int number = 0;
    std::deque<Lane> lanes;
    std::deque<Labels> labels;
  };

  struct Slice {
    Track track;  // Number 0 for a step that did not run.
    Instant begin;
    Instant end;
  };

  // A step that sends or receives a tensor between shards.
  struct ExchangeEnd {
    Slice slice;
    size_t sent_bytes = 0;
  };

  static Labels& labels_of(Process& process, const std::shared_ptr<const ScheduleInfo>& schedule);
  StepCost& cost_of(const StepInfo& step, NodeId main);
  Process& process_of(const std::string& worker);
  Lane& take_lane(Process& process, std::string_view name, Instant begin, Instant end);
  void add_streams(Lane& lane, const PartReport& part);
  Track add_track(int process, std::string_view name, size_t lane);
  Slice add_remote_part(const RunReport& report, size_t index);
  void add_steps(const PartReport& part, uint64_t run, Process& process, const Lane& lane);
  void add_slice(std::string_view label, const Slice& slice, uint64_t run);
  void add_event(size_t event, const Slice& from, const Slice& to);
  void add_transfer(size_t bytes, const Slice& from, const Slice& to);
  void add_exchanges();
  template <class... Label>
  void add_arrow(Track from, Instant leaves, Track to, Instant arrives, const Label&... label);

  Instant origin_;
  std::string text_;
  Process own_{1};
  std::map<std::string, Process> workers_;
  int last_number_ = 1;  // Of processes and tracks alike, as a thread with its process's number is special.
  uint64_t arrows_ = 0;
  // Of the run that is being added: by process, how many passes it has had; and by pass and number.
  std::map<int, size_t> passes_;
  std::map<std::pair<size_t, size_t>, std::vector<ExchangeEnd>> exchanges_;
  std::map<std::tuple<NodeId, std::string, std::string>, StepCost> costs_;  // By main node, name and kernel.
};

}  // namespace cuelight
