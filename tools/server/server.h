#pragma once

#include "cuelight/actors/workers.h"
#include "server/options.h"

namespace cuelight::server {

// Serves models over the Open Inference Protocol.
class Server {
 public:
  // It answers probes at once, and returns when all models are loaded.
  static Result<std::unique_ptr<Server>> start(ServerOptions options, const std::stop_token& cancel);
  virtual ~Server() = default;

  // With the ports that they got. Empty if it does not listen there.
  virtual std::string http_address() const = 0;
  virtual std::string grpc_address() const = 0;
  // Takes no more connections, and answers the requests in hand. After that long it ends them with errors.
  virtual void drain(std::chrono::nanoseconds patience) = 0;
};

// An error says why gRPC cannot be spoken.
Status check_grpc_module();

// Answers /metrics and the probes of health for a worker, for as long as it lasts.
class WorkerMonitor {
 public:
  static Result<std::unique_ptr<WorkerMonitor>> start(const Worker& worker, const std::string& address,
                                                      const AccessOptions& access);
  virtual ~WorkerMonitor() = default;

  virtual std::string address() const = 0;
};

}  // namespace cuelight::server
