#pragma once

#include "cuelight/actors/options.h"

namespace cuelight::server {

// Who may connect. Without any of these, only loopback addresses may be listened on.
struct AccessOptions {
  std::filesystem::path certificate;  // PEM, with its chain.
  std::filesystem::path key;
  std::filesystem::path client_authority;  // Clients must have a certificate from it.
  std::filesystem::path token_file;        // Clients must give one of its lines as a bearer token.
  bool is_open = false;
};

struct TrafficLimits {
  size_t request_bytes = size_t{256} << 20;
  size_t held_bytes = size_t{1} << 30;  // Of all requests and responses in hand.
  size_t connections = 1024;            // For gRPC, calls.
  size_t waiting_requests = 256;        // For each model.
  size_t sequences = 1024;              // Likewise.
};

// Which requests to keep a trace of.
struct TraceOptions {
  std::filesystem::path folder;  // Empty for none. Those that fail or give a NaN are kept in any case.
  double slow_seconds = 0;       // 0 for none.
  size_t most_bytes = size_t{4} << 30;
};

struct ServerOptions {
  std::filesystem::path models;  // A file or a folder.
  std::string http_address;      // Each is "HOST:PORT", or empty for none.
  std::string grpc_address;
  RuntimeOptions runtime;
  ModelOptions model;
  std::vector<std::string> states;    // "INPUT=OUTPUT", with at most one `*` on each side.
  std::string worker_name;            // "NAME:PORT", whose addresses are workers.
  std::filesystem::path worker_file;  // It lists workers.
  AccessOptions access;
  TrafficLimits limits;
  TraceOptions traces;
  bool joins_requests = true;
  bool allows_loading = false;
  std::chrono::nanoseconds timeout = RunOptions().timeout;  // Of a request that gives no shorter one.
  std::function<void(std::string_view)> note;               // Takes a line for the operator, on any thread.

  bool discovers_workers() const { return !worker_name.empty() || !worker_file.empty(); }
};

}  // namespace cuelight::server
