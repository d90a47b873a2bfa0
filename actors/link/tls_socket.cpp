#include "cuelight/actors/link/tls_socket.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <utility>

#include "cuelight/actors/link/openssl.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

constexpr int kReadsPerTurn = 2;  // Of 128 KiB each: a fraction of a millisecond.
// The kernel would take megabytes, which cannot be withdrawn. This does not bound the bytes in flight.
constexpr int kUnsentBytesInKernel = 128 << 10;
constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// AES-GCM wears out after some 2^24 records, and OpenSSL does not change keys by itself. A change is cheap.
constexpr size_t kRecordsPerKey = 1 << 14;

bool must_wait(int error) { return error == EAGAIN || error == EINTR; }

bool is_refusal_of_certificate(int reason) {
  switch (reason - SSL_AD_REASON_OFFSET) {
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
    case SSL_AD_CERTIFICATE_EXPIRED:
    case SSL_AD_CERTIFICATE_UNKNOWN:
    case SSL_AD_CERTIFICATE_REQUIRED:
    case SSL_AD_DECRYPT_ERROR:
      return true;
    default:
      return false;
  }
}

}  // namespace

// OpenSSL's own socket BIO raises SIGPIPE, and makes a system call for each record.
const BIO_METHOD* TlsSocket::bio_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "cuelight link");
    if (!made) return made;
    BIO_meth_set_read(made, [](BIO* bio, char* into, int size) {
      return static_cast<TlsSocket*>(BIO_get_data(bio))->receive(bio, into, size);
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      std::vector<char>& encrypted = static_cast<TlsSocket*>(BIO_get_data(bio))->encrypted_;
      encrypted.insert(encrypted.end(), bytes, bytes + size);
      return size;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH; });
    return made;
  }();
  return method;
}

TlsSocket::TlsSocket(int socket, Role role, std::shared_ptr<const ClusterKeys> keys)
    : socket_(socket), keys_(std::move(keys)) {
  const ForkGuard guard;  // OpenSSL takes locks of the whole process.
  close_in_forked_children(socket);
  tls_ = SSL_new(keys_->context.get());
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  ::setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytesInKernel, sizeof(kUnsentBytesInKernel));

  BIO* bio = tls_ && bio_method() ? BIO_new(bio_method()) : nullptr;
  if (!bio) {
    SSL_free(std::exchange(tls_, nullptr));
    has_failed_ = true;
    return;
  }
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(tls_, bio, bio);
  role == Role::kDialer ? SSL_set_connect_state(tls_) : SSL_set_accept_state(tls_);
}

TlsSocket::~TlsSocket() {
  const ForkGuard guard;
  SSL_free(tls_);
}

void TlsSocket::allow_reads() { reads_left_ = kReadsPerTurn; }

int TlsSocket::receive(BIO* bio, char* into, int size) {
  BIO_clear_retry_flags(bio);
  if (reads_left_ > 0) {
    const auto count = static_cast<int>(::recv(number(), into, size, 0));
    // After a short read, another would only find the socket empty.
    reads_left_ = count == size ? reads_left_ - 1 : 0;
    if (count > 0) {
      bytes_received_ += count;
      return count;
    }
    if (count == 0 || !must_wait(errno)) {
      if (count < 0) socket_error_ = errno;
      has_read_all_ = true;
      return 0;
    }
  }
  BIO_set_retry_read(bio);
  return -1;
}

Result<bool> TlsSocket::advance_handshake() {
  if (is_established_) return true;
  if (!tls_) return unavailable("out of memory for TLS");
  const ForkGuard guard;
  ERR_clear_error();
  const int result = SSL_do_handshake(tls_);
  is_established_ = result == 1;
  if (!is_established_) CUELIGHT_TRY(explain(result));
  return is_established_;
}

Result<size_t> TlsSocket::read(std::span<std::byte> into) {
  size_t count = 0;
  ERR_clear_error();
  if (const int result = SSL_read_ex(tls_, into.data(), into.size(), &count); result != 1) {
    CUELIGHT_TRY(explain(result));
    return 0;
  }
  return count;
}

Status TlsSocket::explain(int result) {
  const int kind = SSL_get_error(tls_, result);
  if (kind == SSL_ERROR_WANT_READ) return {};
  has_failed_ = true;
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string detail = take_openssl_error();

  if (has_read_all_) {
    if (!socket_error_) return unavailable("the connection was lost");
    return unavailable("the connection was lost: {}", system_failure(socket_error_).value().message);
  }
  if (kind == SSL_ERROR_ZERO_RETURN) return unavailable("it closed the link");
  if (SSL_get_verify_result(tls_) != X509_V_OK) {
    return invalid("it has another cluster's keys than those in {}; give both ends the same keys",
                   keys_->folder.string());
  }
  if (is_refusal_of_certificate(reason)) {
    return invalid("it refused the keys in {}; give both ends the same keys", keys_->folder.string());
  }
  if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) return invalid("it has no keys");
  if (is_established_) return unavailable("TLS failed: {}", detail);
  return invalid("it is not a cuelight {} (TLS: {})", SSL_is_server(tls_) ? "client" : "worker", detail);
}

void TlsSocket::write(std::span<const std::byte> bytes) {
  if (gathered_.size() + bytes.size() > kRecordBytes) encrypt_gathered();
  if (bytes.size() >= kRecordBytes) return encrypt(bytes);
  gathered_.insert(gathered_.end(), bytes.begin(), bytes.end());
}

void TlsSocket::encrypt_gathered() {
  encrypt(gathered_);
  gathered_.clear();
}

void TlsSocket::encrypt(std::span<const std::byte> bytes) {
  if (bytes.empty() || has_failed_) return;
  records_under_key_ += (bytes.size() + kRecordBytes - 1) / kRecordBytes;
  if (records_under_key_ > kRecordsPerKey && SSL_key_update(tls_, SSL_KEY_UPDATE_NOT_REQUESTED))
    records_under_key_ = 0;
  size_t count = 0;
  if (SSL_write_ex(tls_, bytes.data(), bytes.size(), &count) == 1) return;
  // The stream has a hole now. This makes both ends read its end.
  has_failed_ = true;
  ERR_clear_error();
  ::shutdown(number(), SHUT_RDWR);
}

void TlsSocket::finish() {
  encrypt_gathered();
  if (is_established_ && !has_failed_) SSL_shutdown(tls_);
  owes_end_ = true;
}

bool TlsSocket::flush() {
  encrypt_gathered();
  if (has_unsent()) {
    const ssize_t count = ::send(number(), encrypted_.data() + encrypted_and_sent_,
                                 encrypted_.size() - encrypted_and_sent_, MSG_NOSIGNAL);
    if (count >= 0) {
      bytes_sent_ += count;
      encrypted_and_sent_ += count;
      if (encrypted_and_sent_ < encrypted_.size()) return false;
    } else if (must_wait(errno)) {
      return false;
    } else {
      if (!socket_error_) socket_error_ = errno;
      has_failed_ = owes_end_ = true;
    }
    encrypted_.clear();
    encrypted_and_sent_ = 0;
  }
  if (std::exchange(owes_end_, false)) ::shutdown(number(), SHUT_WR);
  return true;
}

uint64_t TlsSocket::bytes_delivered() const {
  int unacknowledged = 0;
  ::ioctl(number(), SIOCOUTQ, &unacknowledged);
  return bytes_sent_ - std::min<uint64_t>(unacknowledged, bytes_sent_);
}

}  // namespace cuelight
