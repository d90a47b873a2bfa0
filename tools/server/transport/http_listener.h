#pragma once

#include "server/transport/access.h"
#include "server/transport/http_message.h"

namespace cuelight::server {

// Speaks HTTP/1.1, and keeps the limits on sizes, connections and slow clients. Only paths under /v2/health/
// need no token.
class HttpListener {
 public:
  // `access` and `budget` outlive it.
  static Result<std::unique_ptr<HttpListener>> start(const std::string& address, const Access& access,
                                                     const TrafficLimits& limits, ByteBudget& budget,
                                                     HttpHandler handler);
  // It must last until every request that it has given the handler has been answered.
  virtual ~HttpListener() = default;

  // With the port that it got.
  virtual std::string address() const = 0;
  virtual size_t connections() const = 0;
  // Takes no more connections, and closes each after its request. Returns when all are closed, or at the
  // deadline.
  virtual void drain(Clock::time_point deadline) = 0;
};

}  // namespace cuelight::server
