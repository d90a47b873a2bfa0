#pragma once

#include "server/models/sequences.h"
#include "server/models/served_ports.h"
#include "server/models/trace_keeper.h"

namespace cuelight::server {

// One loaded version of a model. Its end waits for its runs, so it must not come on a thread of the
// runtime's.
class ServedModel {
 public:
  struct Source {
    std::string name;
    int64_t version = 1;
    std::filesystem::path file;
    std::filesystem::path folder;  // Of its configuration.
    inference::ModelConfig config;
    std::shared_ptr<Statistics> statistics;
  };
  struct Context {
    const ServerOptions& options;
    TraceKeeper* traces = nullptr;
    std::stop_token cancel;  // For the load.
  };

  static Result<std::shared_ptr<ServedModel>> load(const Runtime& runtime, Source source,
                                                   const Context& context);
  ServedModel(Model model, ServedPorts ports, Source source, const Context& context, size_t most_running);

  int64_t version() const { return source_.version; }
  const inference::ModelConfig& config() const { return source_.config; }
  const ServedPorts& ports() const { return ports_; }
  const Statistics& statistics() const { return *source_.statistics; }
  size_t memory_bytes() const { return model_.memory_use().bytes; }
  Sequences* sequences() { return sequences_ ? &*sequences_ : nullptr; }

  // `done` is called once, on any thread.
  void infer(InferRequest request, const InferCallback& done);
  bool is_idle() const { return dispatcher_.is_idle(); }
  void close() { dispatcher_.close(); }

 private:
  Status submit(InferRequest& request, const InferCallback& done);
  void count(bool has_succeeded, Clock::duration latency, Clock::duration computing, int64_t rows);

  const ServerOptions& options_;
  Model model_;
  ServedPorts ports_;
  Source source_;
  TraceKeeper* traces_;
  std::shared_ptr<TraceKeeper::Subject> subject_;  // Null unless its requests may be traced.
  std::optional<Sequences> sequences_;
  Dispatcher dispatcher_;
};

}  // namespace cuelight::server
