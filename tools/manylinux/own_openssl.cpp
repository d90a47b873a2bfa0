// The wheel's copy of OpenSSL would read the openssl.cnf at the build host's path. On the user's machine that
// file is for another OpenSSL, and may name providers and engines that this one cannot load.

#include <openssl/crypto.h>

namespace {

// The first call decides both settings. load_keys() says why it must not clean up at exit.
[[gnu::constructor]] void ignore_host_configuration() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
}

}  // namespace
