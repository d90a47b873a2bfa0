#pragma once

#include "server/byte_budget.h"
#include "server/protocol/request.h"

namespace cuelight::server {

struct HttpRequest {
  bool is_post = false;  // Or else GET or HEAD.
  std::string target;
  std::string body;
  std::string encoding;     // Of the body.
  std::string json_length;  // The header Inference-Header-Content-Length.
  Clock::time_point arrival;
  std::function<bool()> is_abandoned;
  std::shared_ptr<ByteBudget::Charge> charge;  // It lasts until the response has been sent.
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  std::optional<size_t> json_length;
};

HttpResponse http_error(int status, std::string_view message);
HttpResponse http_error(const Error& error);

// To call once, from any thread. `make` is called later, on a thread that suits a response of about that
// size.
using Respond = std::function<void(size_t bytes, std::function<HttpResponse()> make)>;
using HttpHandler = std::function<void(HttpRequest, const Respond&)>;

inline void respond_with(const Respond& respond, HttpResponse response) {
  respond(0, [response = std::move(response)]() mutable { return std::move(response); });
}

// Undoes the body's Content-Encoding.
Status decompress(HttpRequest& request, size_t most_bytes);

}  // namespace cuelight::server
