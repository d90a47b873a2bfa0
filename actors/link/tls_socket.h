#pragma once

#include <openssl/bio.h>

#include <span>
#include <vector>

#include "cuelight/actors/link/keys.h"
#include "cuelight/runtime/support/descriptor.h"

namespace cuelight {

// A TCP socket under TLS. No call blocks or raises SIGPIPE. A failure to write shows as one to read, after
// all that the peer had sent. Errors call the peer "it".
class TlsSocket {
 public:
  enum class Role : uint8_t { kDialer, kListener };

  // Owns `socket`, which may still be connecting.
  TlsSocket(int socket, Role role, std::shared_ptr<const ClusterKeys> keys);
  ~TlsSocket();

  int number() const { return socket_.number(); }

  // Starts a turn, in which `advance_handshake` and `read` take a bounded amount from the kernel. Once they
  // have no more to give, nothing is left that polling the socket would miss.
  void allow_reads();
  // True once it is done.
  Result<bool> advance_handshake();
  // 0 if there is nothing more in this turn.
  Result<size_t> read(std::span<std::byte> into);

  // Takes all of `bytes`, so the caller bounds what is unsent.
  void write(std::span<const std::byte> bytes);
  // Ends our direction, after what has been written.
  void finish();
  // True if nothing is left unsent.
  bool flush();
  bool has_unsent() const { return !encrypted_.empty(); }

  uint64_t bytes_received() const { return bytes_received_; }
  // That the peer's kernel has taken.
  uint64_t bytes_delivered() const;

 private:
  static const BIO_METHOD* bio_method();
  int receive(BIO* bio, char* into, int size);
  void encrypt(std::span<const std::byte> bytes);
  void encrypt_gathered();
  // Succeeds if the call that returned `result` only lacked bytes.
  Status explain(int result);

  Descriptor socket_;
  std::shared_ptr<const ClusterKeys> keys_;
  SSL* tls_;

  int reads_left_ = 0;
  uint64_t bytes_received_ = 0;
  bool has_read_all_ = false;
  bool is_established_ = false;
  bool has_failed_ = false;
  int socket_error_ = 0;

  std::vector<std::byte> gathered_;  // Small writes, to share a record.
  std::vector<char> encrypted_;
  size_t encrypted_and_sent_ = 0;
  size_t records_under_key_ = 0;
  uint64_t bytes_sent_ = 0;
  bool owes_end_ = false;
};

}  // namespace cuelight
