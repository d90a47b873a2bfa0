#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "cuelight/actors/cuelight.h"
#include "server/models/statistics.h"
#include "server/options.h"

namespace cuelight::server {

// Writes the requests that went wrong to traces, after the event and on a thread of its own, so that the
// others pay nothing. It deletes its oldest traces to stay within the budget.
class TraceKeeper {
 public:
  // One loaded model. A trace holds its weights once, and then its runs.
  struct Subject {
    ObservedModel model;
    std::string label;  // "NAME.VERSION"
    std::shared_ptr<Statistics> statistics;
    size_t weight_bytes = 0;
    // These belong to the keeper's thread.
    std::shared_ptr<Subscriber> recorder;
    std::filesystem::path path;
    uint64_t runs = 0;
  };

  static Result<std::unique_ptr<TraceKeeper>> create(const TraceOptions& options,
                                                     std::function<void(std::string_view)> note);
  TraceKeeper(TraceOptions options, std::function<void(std::string_view)> note);

  static Result<std::shared_ptr<Subject>> subject_for(const Model& model, std::string label,
                                                      std::shared_ptr<Statistics> statistics);
  // Keeps it if it failed, gave a NaN or was slow.
  void consider(const std::shared_ptr<Subject>& subject, const std::vector<NamedTensor>& inputs,
                const Result<std::vector<Tensor>>& outputs, Clock::duration latency,
                Clock::duration computing);

 private:
  struct Entry {
    std::shared_ptr<Subject> subject;
    RunReport report;
    std::vector<Tensor> outputs;
    size_t bytes = 0;
  };

  void write_all(const std::stop_token& stop);
  Status write(Entry& entry);
  Status make_room(const Subject& subject, size_t bytes) const;

  const TraceOptions options_;
  std::function<void(std::string_view)> note_;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<Entry> entries_;
  size_t waiting_bytes_ = 0;
  std::jthread thread_;
};

}  // namespace cuelight::server
