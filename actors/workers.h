#pragma once

// The public API for keys, for being a worker, and for watching one. To put models on workers, see
// ClusterOptions.

#include <functional>

#include "cuelight/actors/cuelight.h"

namespace cuelight {

// Writes a new cluster's keys, which only their owner can read. It creates the folder, and overwrites
// nothing.
Status make_keys(const std::filesystem::path& folder);

struct WorkerOptions {
  // "HOST:PORT", where port 0 picks a free one; or "fd/N", to take over a non-blocking socket that listens.
  std::string listen;
  // Of its cluster options, only the keys may be set. With no memory cap, it takes the least of the machine's
  // memory and its cgroups' limits, or its GPU's memory.
  RuntimeOptions runtime;
  size_t cache_bytes = size_t{4} << 30;  // Of temporary files, for weights that no model uses at present.
};

struct WorkerStatus;

// Offers a device to the holders of its keys. Copies share it; the last one cuts all links at once.
class Worker {
 public:
  struct State;
  explicit Worker(std::shared_ptr<State> state) : state_(std::move(state)) {}
  static Result<Worker> start(const WorkerOptions& options);

  // "HOST:PORT", with the port that it got.
  const std::string& address() const;
  // As worker_status(). It fails once the worker drains.
  Result<WorkerStatus> status() const;
  // Returns on `stop`, or with an error once its device has failed and cannot be restarted. It has then sent
  // its clients on to their other workers, and takes no more models.
  Status wait(const std::stop_token& stop) const;
  // Takes no more links, and returns when its clients have finished their runs and left, or on `give_up`.
  void drain(const std::stop_token& give_up = {}) const;

 private:
  std::shared_ptr<State> state_;
};

// Lets the holders of its keys run one model of this program, through Runtime::connect(). They can do nothing
// else here. Copies share it, and keep the model; the last one cuts all links at once.
class Publication {
 public:
  struct Options {
    std::string name;
    std::string listen;          // As a worker's.
    std::filesystem::path keys;  // As in ClusterOptions.
  };
  static Result<Publication> start(const Model& model, const Options& options);

  // "HOST:PORT", with the port that it got.
  const std::string& address() const { return listener_.address(); }
  // As a worker's.
  void drain(const std::stop_token& give_up = {}) const { listener_.drain(give_up); }

 private:
  explicit Publication(Worker listener) : listener_(std::move(listener)) {}

  Worker listener_;
};

// Lets the holders of its keys watch these models of this program as they would a worker's, and do nothing
// else. They get the weights, and the tensors of runs. Copies share it, and keep the models; the last one
// cuts all links at once.
class WatchPort {
 public:
  struct Options {
    std::string listen;          // As a worker's.
    std::filesystem::path keys;  // As in ClusterOptions.
  };
  // The models must run in this process.
  static Result<WatchPort> open(std::span<const Model> models, const Options& options);

  // "HOST:PORT", with the port that it got.
  const std::string& address() const { return listener_.address(); }
  // Takes no more links, and returns when its watchers have all their reports and have left, or on `give_up`.
  void drain(const std::stop_token& give_up = {}) const { listener_.drain(give_up); }

 private:
  explicit WatchPort(Worker listener) : listener_(std::move(listener)) {}

  Worker listener_;
};

// A model, or a part of one, on a worker.
struct HostedModel {
  uint64_t id = 0;  // Unique on the worker. A model that is placed again gets a new one.
  std::string name;
  std::string client;  // "HOST:PORT"
  size_t part = 0;
  size_t parts = 1;
  size_t nodes = 0;
  size_t weight_bytes = 0;
  bool is_loaded = false;
  uint64_t runs_ended = 0;
  size_t runs_waiting = 0;     // For their tensors.
  size_t runs_in_hand = 0;     // Queued or running.
  bool is_shard = false;       // Then the part has the whole graph, and a share of its weights.
  std::string kept_as;         // Of a named model: see Runtime::keep().
  bool is_connection = false;  // A client's runs of that model, which have no weights of their own.
};

struct WorkerStatus {
  std::string version;
  std::string device;
  std::string instruction_set;
  bool is_draining = false;
  size_t links = 0;
  std::vector<HostedModel> models;

  int cores = 0;
  int busy_cores = 0;
  size_t streams = 0;  // That its pools have made.
  size_t leased_streams = 0;
  size_t waiting_leases = 0;
  size_t waiting_launches = 0;

  size_t memory_cap = 0;
  size_t memory_used = 0;  // Of the cap.
  size_t resident_bytes = 0;
  size_t cached_bytes = 0;  // Of weights, in use or not.
  uint64_t received_weight_bytes = 0;
};

// `runtime` gives the keys and the log level.
Result<WorkerStatus> worker_status(const std::string& address, const RuntimeOptions& runtime = {});

// Its calls come on the thread that watches.
class Watcher {
 public:
  using Attach = std::function<Result<Subscription>(std::shared_ptr<Subscriber>)>;
  virtual ~Watcher() = default;

  // For each model that the worker has or gets. The first runs of one that it gets wait a little for this.
  // `attach` works during this call only. An error ends the watch.
  virtual Status model_came(const HostedModel& model, const Attach& attach) = 0;
  // Its subscribers have been sent all that they will get.
  virtual void model_went(uint64_t id) = 0;
  // Once for a model whose runs did not wait for this watcher, before model_went(). The model may have gone
  // before it could come. Of each run, a subscriber gets the reports up to the first that was lost.
  virtual void reports_lost(uint64_t /*id*/, uint64_t /*count*/) {}
  // Once: the models that the worker had have come, and later ones will wait.
  virtual void is_watching() {}
};

// Blocks until `stop`, or until the worker has drained; it is an error if the link is lost. Each model that
// came has gone by then.
Status watch_worker(const std::string& address, Watcher& watcher, const std::stop_token& stop,
                    const RuntimeOptions& runtime = {});

}  // namespace cuelight
