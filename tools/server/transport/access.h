#pragma once

#include "cuelight/messages/result.h"
#include "server/options.h"

namespace cuelight::server {

struct SocketAddress {
  std::string host;  // In numbers.
  uint16_t port = 0;
  bool is_loopback = false;

  bool is_v6() const { return host.find(':') != std::string::npos; }
  std::string text() const {
    return is_v6() ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
  }
};
// Of "HOST:PORT". There is at least one, and those of IPv4 come first.
Result<std::vector<SocketAddress>> resolve_address(const std::string& address);

// PEM. All are empty without TLS.
struct TlsTexts {
  std::string certificate;
  std::string key;
  std::string client_authority;
};

class Access {
 public:
  static Result<Access> read(const AccessOptions& options);

  const TlsTexts& tls() const { return tls_; }
  // The one to listen on. It refuses any but loopback, unless clients must prove who they are or it is open.
  Result<SocketAddress> check_listening(const std::string& address) const;
  // Of a request's Authorization header.
  bool accepts(std::string_view authorization) const;
  // Any web page may send requests to loopback, where nothing else tells it from the machine's own programs.
  bool refuses_web_pages() const {
    return !is_open_ && token_digests_.empty() && tls_.client_authority.empty();
  }

 private:
  TlsTexts tls_;
  std::vector<std::string> token_digests_;
  bool is_open_ = false;
};

constexpr std::string_view kTokenIsNeeded =
    "the request needs the header 'Authorization: Bearer TOKEN', with a token of the server's";

}  // namespace cuelight::server
