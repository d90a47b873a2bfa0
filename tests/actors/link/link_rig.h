#pragma once

// One end of some links, and a peer that is written from docs/links.md on plain OpenSSL.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <thread>

#include "cuelight/actors/link/address.h"
#include "cuelight/actors/link/openssl.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/actors/workers.h"
#include "cuelight/messages/protocol.h"
#include "support/scratch_folder.h"
#include "support/tensors.h"

namespace cuelight::test {

constexpr std::chrono::seconds kLinkTimeout{30};
// No timer fires in a test that is not about it, so a wait for one fails the test.
constexpr LinkTimings kNoTimers{std::chrono::hours(1), std::chrono::hours(1), std::chrono::milliseconds(100)};

inline Frame numbered(uint64_t number, std::shared_ptr<Attachment> attachment = {}) {
  return make_frame(
      RunId{number}, [](auto message) { message.setCancel(); }, std::move(attachment));
}
inline Frame carrying(uint64_t number, std::vector<Tensor> tensors) {
  return numbered(number, std::make_shared<Payload>(std::move(tensors)));
}
inline Frame close_link() {
  return make_frame({}, [](auto message) { message.setCloseLink(); });
}

struct Received {
  ActorRef link;
  Frame frame;

  // "up HOST:PORT", "down: WHY", or the frame's number.
  std::string text() const {
    FrameReader reader(frame);
    const auto message = reader.message();
    if (message.isLinkUp()) return "up " + from_wire(message.getLinkUp());
    if (message.isLinkDown()) return "down: " + error_of(read_status(message.getLinkDown()));
    return std::to_string(message.getRun());
  }
};

class LinkEnd {
 public:
  explicit LinkEnd(const std::filesystem::path& keys, const LinkTimings& timings = kNoTimers,
                   LogLevel level = LogLevel::kOff, std::optional<uint64_t> seed = {})
      : actors(seed, true),
        network(must(make_tls_network(actors, keys, Log(level), timings))),
        owner(actors.spawn(std::make_unique<Owner>(*this))) {}
  ~LinkEnd() {
    listener.reset();
    owner.send({});
    actors.await_all_quit();
  }

  std::string listen(const std::string& address = "127.0.0.1:0") {
    listener = must(network->listen(address, owner));
    return listener->address();
  }
  ActorRef dial(const std::string& address) const { return network->dial(address, owner); }

  Received next() {
    std::unique_lock lock(mutex_);
    if (!grew_.wait_for(lock, kLinkTimeout, [&] { return !received_.empty(); }))
      throw std::runtime_error("nothing came");
    Received received = std::move(received_.front());
    received_.pop_front();
    return received;
  }
  ActorRef await_up() {
    const Received received = next();
    if (!received.text().starts_with("up "))
      throw std::runtime_error("expected linkUp, and got " + received.text());
    return received.link;
  }
  bool has_received() {
    const std::lock_guard lock(mutex_);
    return !received_.empty();
  }

  ActorSystem actors;
  std::unique_ptr<Network> network;
  ActorRef owner;
  std::unique_ptr<Network::Listener> listener;
  // Runs in the owner's handler. Set it before there is a link.
  std::function<void(const Received&)> react;

 private:
  class Owner final : public Actor {
   public:
    explicit Owner(LinkEnd& end) : end_(end) {}
    void receive(const Frame& frame) override {
      if (frame.words().empty()) return quit();
      if (end_.react) end_.react({sender(), frame});
      const std::lock_guard lock(end_.mutex_);
      end_.received_.push_back({sender(), frame});
      end_.grew_.notify_all();
    }

   private:
    LinkEnd& end_;
  };

  std::mutex mutex_;
  std::condition_variable grew_;
  std::deque<Received> received_;
};

template <class T>
std::string wire_bytes(std::initializer_list<T> numbers) {
  return {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(T)};
}
inline std::string greeting(uint32_t version = 3) { return "cuelight" + wire_bytes({version}); }
// `payload` is 0, or one more than the number of tensors.
inline std::string framed(const Frame& frame, uint32_t payload = 0) {
  const std::span<const uint64_t> words = frame.words();
  return wire_bytes({static_cast<uint32_t>(words.size()), payload}) +
         std::string(reinterpret_cast<const char*>(words.data()), words.size_bytes());
}

// A blocking socket on 127.0.0.1.
class RawPeer {
 public:
  explicit RawPeer(int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) : socket_(socket) {
    const timeval timeout{kLinkTimeout.count()};
    ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    const int on = 1;
    ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }
  explicit RawPeer(const std::string& address) : RawPeer() { connect(address); }
  ~RawPeer() { SSL_free(tls_); }

  void connect(const std::string& address) const {
    sockaddr_in to = loopback(must(parse_address(address)).port);
    if (::connect(socket_.number(), reinterpret_cast<sockaddr*>(&to), sizeof(to)))
      throw std::runtime_error("cannot connect");
  }
  // Takes a port, which refuses connections until `listen`.
  std::string bind() const {
    sockaddr_in at = loopback(0);
    socklen_t size = sizeof(at);
    if (::bind(socket_.number(), reinterpret_cast<sockaddr*>(&at), size))
      throw std::runtime_error("cannot bind");
    ::getsockname(socket_.number(), reinterpret_cast<sockaddr*>(&at), &size);
    return "127.0.0.1:" + std::to_string(ntohs(at.sin_port));
  }
  std::string listen() const {
    std::string address = bind();
    ::listen(socket_.number(), 8);
    return address;
  }
  int accept() const { return ::accept(socket_.number(), nullptr, nullptr); }

  // It checks nothing of the other end. Without `keys` it has no certificate.
  bool start_tls(const std::filesystem::path& keys, bool as_server = false, int newest = TLS1_3_VERSION) {
    const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    SSL_CTX_set_max_proto_version(context.get(), newest);
    SSL_CTX_set_num_tickets(context.get(), 0);
    if (!keys.empty()) {
      SSL_CTX_use_certificate_file(context.get(), (keys / "cert.pem").c_str(), SSL_FILETYPE_PEM);
      SSL_CTX_use_PrivateKey_file(context.get(), (keys / "key.pem").c_str(), SSL_FILETYPE_PEM);
    }
    if (as_server) SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, verify);
    tls_ = SSL_new(context.get());
    SSL_set_fd(tls_, socket_.number());
    return (as_server ? SSL_accept(tls_) : SSL_connect(tls_)) == 1;
  }
  void greet(const std::filesystem::path& keys) {
    ASSERT_TRUE(start_tls(keys));
    write(greeting());
    ASSERT_EQ(read(12), greeting());
  }

  void write(const std::string& bytes) const {
    const auto size = static_cast<int>(bytes.size());
    tls_ ? SSL_write(tls_, bytes.data(), size) : ::send(socket_.number(), bytes.data(), size, MSG_NOSIGNAL);
  }
  // Fewer only if the connection ends.
  std::string read(size_t most = 1 << 16) const {
    std::string bytes(most, '\0');
    size_t done = 0;
    for (ssize_t count = 1; count > 0 && done < most; done += std::max<ssize_t>(count, 0)) {
      errno = 0;
      count = tls_ ? SSL_read(tls_, &bytes[done], static_cast<int>(most - done))
                   : ::recv(socket_.number(), &bytes[done], most - done, 0);
      if (count < 0 && errno == EAGAIN) throw std::runtime_error("the connection stays open and quiet");
    }
    return bytes.substr(0, done);
  }

  SSL* tls() const { return tls_; }
  SSL_verify_cb verify = [](int, X509_STORE_CTX*) { return 1; };

 private:
  static sockaddr_in loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

  Descriptor socket_;
  SSL* tls_ = nullptr;
};

class Links : public testing::Test {
 protected:
  Links() { must(make_keys(keys)); }

  ScratchFolder folder;
  std::filesystem::path keys = folder / "keys";
};

}  // namespace cuelight::test
