#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

// What the gRPC module offers. It carries messages as bytes, and knows no schema and nothing else of
// cuelight.

namespace cuelight::server {

// The numbers are gRPC's.
enum class GrpcCode : uint8_t {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

struct GrpcReply {
  GrpcCode code = GrpcCode::kOk;  // Any other ends the call.
  std::string bytes;              // The response, or the error's message.
  std::shared_ptr<void> held;     // Until it has been sent.
};

struct GrpcMessage {
  std::string method;  // "/package.Service/Method"
  std::string bytes;
  std::function<bool()> is_abandoned;
  std::function<void(GrpcReply)> reply;  // To call once, from any thread.
};

struct GrpcSettings {
  std::string address;
  std::string certificate;  // These three are PEM, or empty.
  std::string key;
  std::string client_authority;
  size_t most_message_bytes = 0;
  size_t most_held_bytes = 0;
  size_t most_calls = 0;
  std::chrono::seconds idle_time{};  // Of a connection.
  // How long a call may wait for its client to send or take a message of that size.
  std::function<std::chrono::steady_clock::duration(size_t bytes)> time_to_transfer;
  std::string streaming_method;  // All others have one request.
  // Before any of a call's messages is read. A reply ends the call.
  std::function<std::optional<GrpcReply>(const std::string& method, std::string_view authorization)> screen;
  // It gets a stream's messages in order.
  std::function<void(GrpcMessage)> handle;
};

class GrpcListener {
 public:
  virtual ~GrpcListener() = default;

  virtual uint16_t port() const = 0;
  // Takes no more calls, and cancels those that are left at the deadline. It returns once every message that
  // was handed over has its reply.
  virtual void drain(std::chrono::steady_clock::time_point deadline) = 0;
};

// Null if it cannot listen. The number changes with this file.
using OpenGrpcListener = GrpcListener*(const GrpcSettings*);
constexpr const char* kOpenGrpcListener = "cuelight_open_grpc_listener_2";

}  // namespace cuelight::server
