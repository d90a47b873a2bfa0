#include "server/transport/access.h"

#include <netdb.h>
#include <openssl/sha.h>
#include <strings.h>

#include "cuelight/runtime/support/parse_integer.h"
#include "server/text_file.h"

namespace cuelight::server {
namespace {

// The time of comparing these says nothing about a token.
std::string token_digest(std::string_view token) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

Result<std::string> read_pem(const std::filesystem::path& path) {
  if (path.empty()) return "";
  CUELIGHT_ASSIGN(std::string text, read_text(path));
  if (text.find("-----BEGIN") == std::string::npos) return invalid("{} is not a PEM file", path.string());
  return text;
}

}  // namespace

Result<std::vector<SocketAddress>> resolve_address(const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::optional<uint16_t> port = parse_integer<uint16_t>(std::string_view(address).substr(colon + 1));
  if (colon == std::string::npos || !port) return invalid("'{}' is not HOST:PORT", address);
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); code != 0)
    return unavailable("cannot look up '{}': {}", host, ::gai_strerror(code));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* entry = first; entry; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> numbers{};
    ::getnameinfo(entry->ai_addr, entry->ai_addrlen, numbers.data(), numbers.size(), nullptr, 0,
                  NI_NUMERICHOST);
    const std::string text = numbers.data();
    found.push_back({text, *port, text == "::1" || text.starts_with("127.")});
  }
  std::ranges::stable_sort(found, {}, &SocketAddress::is_v6);
  return found;
}

Result<Access> Access::read(const AccessOptions& options) {
  if (options.certificate.empty() != options.key.empty() ||
      (options.key.empty() && !options.client_authority.empty()))
    return invalid("TLS needs both a certificate and its key");
  Access access;
  access.is_open_ = options.is_open;
  CUELIGHT_ASSIGN(access.tls_.certificate, read_pem(options.certificate));
  CUELIGHT_ASSIGN(access.tls_.key, read_pem(options.key));
  CUELIGHT_ASSIGN(access.tls_.client_authority, read_pem(options.client_authority));
  if (options.token_file.empty()) return access;
  constexpr size_t kShortestToken = 16;
  CUELIGHT_ASSIGN(const std::vector<std::string> lines, read_lines(options.token_file));
  for (const std::string& line : lines) {
    if (line.empty() || line.starts_with('#')) continue;
    if (line.size() < kShortestToken)
      return invalid("{} has a token of under {} characters, which could be guessed",
                     options.token_file.string(), kShortestToken);
    access.token_digests_.push_back(token_digest(line));
  }
  if (access.token_digests_.empty()) return invalid("{} has no token", options.token_file.string());
  return access;
}

Result<SocketAddress> Access::check_listening(const std::string& address) const {
  CUELIGHT_ASSIGN(const std::vector<SocketAddress> found, resolve_address(address));
  const bool is_guarded = !tls_.key.empty() && (!token_digests_.empty() || !tls_.client_authority.empty());
  if (found.front().is_loopback || is_guarded || is_open_) return found.front();
  return invalid(
      "other machines could reach {}; give --tls-cert and --tls-key with --token-file or --client-ca, or say "
      "that it is --open",
      address);
}

bool Access::accepts(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (token_digests_.empty()) return true;
  return authorization.size() > kScheme.size() &&
         ::strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0 &&
         std::ranges::count(token_digests_, token_digest(authorization.substr(kScheme.size()))) > 0;
}

}  // namespace cuelight::server
