#pragma once

#include <shared_mutex>

#include "server/models/model_files.h"
#include "server/models/served_model.h"

namespace cuelight::server {

// The models that are served. Its thread keeps them in step with their files and with the workers that there
// are: it loads the new beside the old, and swaps them only if that succeeds.
class Repository {
 public:
  struct Listing {
    std::string name;
    std::vector<std::shared_ptr<ServedModel>> versions;  // In order.
    std::string problem;  // Why its files are not being served, if they are not.
  };

  Repository(const ServerOptions& options, TraceKeeper* traces) : options_(options), traces_(traces) {}
  ~Repository() { close(); }

  // Loads all, and fails if any model does. It waits for workers that are still to be discovered.
  Status start(const std::stop_token& cancel);
  bool has_started() const { return has_started_; }
  // Ends all requests.
  void close();

  // An empty version is the latest. The errors' cause is kMissingModel.
  Result<std::shared_ptr<ServedModel>> find(std::string_view name, std::string_view version) const;
  Result<Listing> find_all(std::string_view name) const;
  std::vector<Listing> list() const;
  // `done` is called once, on any thread. An open sequence stays with the model that it began on.
  void infer(InferRequest request, const InferCallback& done) const;
  // Likewise. A model that has been unloaded stays so until it is loaded.
  void change(std::string name, bool is_wanted, std::function<void(Status)> done);

 private:
  struct Slot {
    Listing listing;
    std::vector<std::shared_ptr<ServedModel>> retired;  // Until their requests and sequences have ended.
  };
  // What only its thread knows of a model.
  struct Progress {
    std::string seen_stamp;
    std::optional<std::string> tried_stamp;
    Clock::time_point retry = Clock::time_point::max();
    bool is_unloaded = false;
    std::map<int64_t, std::shared_ptr<Statistics>> statistics;
  };
  struct Change {
    std::string name;
    bool is_wanted = false;
    std::function<void(Status)> done;
  };

  Status load_missing(const std::stop_token& cancel);
  void watch(const std::stop_token& stop);
  Status update_runtime();
  void refresh(const std::stop_token& stop);
  Status apply(const Change& change, const std::stop_token& stop);
  Status reload(const std::string& name, const ModelFiles& files, const std::stop_token& stop);
  Result<std::vector<std::shared_ptr<ServedModel>>> load_versions(const std::string& name,
                                                                  const ModelFiles& files,
                                                                  const std::stop_token& stop);
  void swap_in(const std::string& name, std::vector<std::shared_ptr<ServedModel>> versions,
               std::string problem);
  void release_unused();
  void note_once(std::string& last, const Status& status,
                 std::string_view outcome = "the server goes on as it is") const;

  const ServerOptions& options_;
  TraceKeeper* traces_;
  std::atomic<bool> has_started_ = false;

  mutable std::shared_mutex slots_mutex_;
  std::map<std::string, Slot, std::less<>> slots_;

  std::optional<Runtime> runtime_;
  std::vector<std::string> workers_;
  std::map<std::string, Progress> progress_;
  std::string last_scan_error_;
  std::string last_discovery_error_;

  std::mutex changes_mutex_;
  std::condition_variable_any asked_;
  std::deque<Change> changes_;
  bool is_closed_ = false;
  std::jthread thread_;
};

}  // namespace cuelight::server
