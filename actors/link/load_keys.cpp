#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "cuelight/actors/link/keys.h"
#include "cuelight/actors/link/openssl.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {
namespace {

constexpr size_t kLargestPem = 1 << 20;  // Ours are under 1 KiB.
// Bounds what a peer can make us hold before it has shown a key. Ours are under 1 KiB.
constexpr long kLargestChain = 16 << 10;
// Several TLS records for one system call. Its pages are touched only as they fill.
constexpr size_t kReadAheadBytes = 128 << 10;

// OpenSSL's own callback would prompt on the terminal.
int give_no_password(char*, int, int, void* was_asked) {
  *static_cast<bool*>(was_asked) = true;
  return -1;
}

template <class T>
Result<OpenSslPtr<T>> read_pem(const std::filesystem::path& path, std::string_view what,
                               T* (*parse)(BIO*, T**, pem_password_cb*, void*)) {
  const Result<Tensor> file = read_file(path, kLargestPem);
  if (!file) return invalid("{}; give a folder that `cuelight keygen` made", file.error().message);
  const std::span<const std::byte> bytes = file->bytes();
  const OpenSslPtr<BIO> text(BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())));
  bool is_encrypted = false;
  OpenSslPtr<T> parsed(text ? parse(text.get(), nullptr, give_no_password, &is_encrypted) : nullptr);
  ERR_clear_error();
  if (is_encrypted) return invalid("{} is encrypted; store it without a passphrase", path.string());
  if (!parsed)
    return invalid("{} holds no {} in PEM form; copy the cluster's keys again", path.string(), what);
  return parsed;
}

bool configure_tls(SSL_CTX* context) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_max_cert_list(context, kLargestChain);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, kReadAheadBytes);
  return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) && SSL_CTX_set_num_tickets(context, 0) &&
         SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384");
}

// As a peer will: a member is both client and server.
Status verify_member(SSL_CTX* context, X509* certificate) {
  for (const int purpose : {X509_PURPOSE_SSL_CLIENT, X509_PURPOSE_SSL_SERVER}) {
    const OpenSslPtr<X509_STORE_CTX> check(X509_STORE_CTX_new());
    if (!check || !X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context), certificate, nullptr) ||
        !X509_STORE_CTX_set_purpose(check.get(), purpose)) {
      return unavailable("{}", take_openssl_error());
    }
    if (X509_verify_cert(check.get()) == 1) continue;
    ERR_clear_error();
    return invalid("{} does not vouch for {} ({}); copy all of one cluster's keys", kAuthorityFile,
                   kCertificateFile, X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
  }
  return {};
}

Result<std::shared_ptr<SSL_CTX>> make_context(X509* authority, X509* certificate, EVP_PKEY* key) {
  if (X509_check_private_key(certificate, key) != 1) {
    ERR_clear_error();
    return invalid("{} is not the key of {}; copy all of one cluster's keys", kKeyFile, kCertificateFile);
  }
  // A new context trusts nothing, so the system's roots stay out.
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!context || !configure_tls(context.get()) ||
      !X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), authority) ||
      !SSL_CTX_use_certificate(context.get(), certificate) || !SSL_CTX_use_PrivateKey(context.get(), key)) {
    return invalid("TLS cannot use these keys: {}", take_openssl_error());
  }
  CUELIGHT_TRY(verify_member(context.get(), certificate));
  return context;
}

}  // namespace

Result<std::shared_ptr<const ClusterKeys>> load_keys(const std::filesystem::path& folder, const Log& log) {
  // Or OpenSSL would free its state at exit, under the links of a runtime that ends later or never.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);

  CUELIGHT_ASSIGN(const auto authority, read_pem(folder / kAuthorityFile, "certificate", PEM_read_bio_X509));
  CUELIGHT_ASSIGN(const auto certificate,
                  read_pem(folder / kCertificateFile, "certificate", PEM_read_bio_X509));
  CUELIGHT_ASSIGN(const auto key, read_pem(folder / kKeyFile, "private key", PEM_read_bio_PrivateKey));
  const auto context = make_context(authority.get(), certificate.get(), key.get());
  if (!context) return within(folder.string(), context.error());

  using std::filesystem::perms;
  std::error_code error;
  const perms mode = std::filesystem::status(folder / kKeyFile, error).permissions();
  if (!error && (mode & (perms::group_read | perms::others_read)) != perms::none) {
    log.write(LogLevel::kWarning, "other users can read {}, and with it join the cluster; chmod it to 600",
              (folder / kKeyFile).string());
  }
  return std::make_shared<const ClusterKeys>(ClusterKeys{folder, *context});
}

}  // namespace cuelight
