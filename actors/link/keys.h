#pragma once

#include <openssl/types.h>

#include <filesystem>
#include <memory>

#include "cuelight/messages/result.h"

namespace cuelight {

class Log;

constexpr const char* kAuthorityFile = "ca.pem";
constexpr const char* kCertificateFile = "cert.pem";
constexpr const char* kKeyFile = "key.pem";

// A cluster's keys, checked, and set up for either end of a link.
struct ClusterKeys {
  std::filesystem::path folder;
  std::shared_ptr<SSL_CTX> context;
};

Result<std::shared_ptr<const ClusterKeys>> load_keys(const std::filesystem::path& folder, const Log& log);

}  // namespace cuelight
