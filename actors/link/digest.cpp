#include "cuelight/actors/link/digest.h"

#include <openssl/sha.h>

namespace cuelight {

Result<std::string> digest_of_weight(std::span<const std::byte> bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  if (!SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
              reinterpret_cast<unsigned char*>(digest.data()))) {
    return unavailable("OpenSSL could not compute SHA-256");
  }
  return digest;
}

}  // namespace cuelight
