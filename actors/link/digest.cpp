#include "cuelight/actors/link/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <memory>

#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {

Result<std::string> digest_of_weight(std::span<const std::byte> bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const auto begin = [&] {
    const ForkGuard guard;  // Finding the algorithm takes locks of the whole process. Hashing takes none.
    return context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr);
  };
  if (!begin() || !EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()) ||
      !EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr)) {
    return unavailable("OpenSSL could not compute SHA-256");
  }
  return digest;
}

}  // namespace cuelight
