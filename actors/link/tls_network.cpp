#include "cuelight/actors/link/tls_network.h"

#include "cuelight/actors/link/broker.h"
#include "cuelight/actors/link/handshake_thread.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

class TlsListener final : public Network::Listener {
 public:
  TlsListener(std::shared_ptr<HandshakeThread> handshake_thread, std::shared_ptr<Acceptor> acceptor,
              std::shared_ptr<Admission> admission, std::string address)
      : handshake_thread_(std::move(handshake_thread)),
        acceptor_(acceptor.get()),
        admission_(std::move(admission)),
        address_(std::move(address)) {
    handshake_thread_->open(std::move(acceptor));
  }

  ~TlsListener() override {
    handshake_thread_->close(acceptor_);
    const std::lock_guard lock(admission_->mutex);
    admission_->is_open = false;
  }

  std::string address() const override { return address_; }

 private:
  std::shared_ptr<HandshakeThread> handshake_thread_;
  const Acceptor* acceptor_;
  std::shared_ptr<Admission> admission_;
  std::string address_;
};

class TlsNetwork final : public Network {
 public:
  TlsNetwork(ActorSystem& actors, std::shared_ptr<const ClusterKeys> keys, Log log,
             const LinkTimings& timings, std::shared_ptr<HandshakeThread> handshake_thread,
             std::shared_ptr<SocketSet> sockets)
      : keys_(std::move(keys)),
        log_(std::move(log)),
        timings_(timings),
        handshake_thread_(std::move(handshake_thread)),
        brokers_(actors, timings, std::move(sockets)) {}

  ~TlsNetwork() override { handshake_thread_->stop(); }

  ActorRef dial(const std::string& address, const ActorRef& owner) override {
    const std::stop_source abandon;
    ActorRef link = brokers_.spawn({.owner = owner, .peer = address, .dial = abandon});
    if (const Result<HostAndPort> parsed = parse_address(address)) {
      handshake_thread_->dial(
          *parsed, keys_, timings_.handshake, abandon.get_token(),
          [link](Result<std::unique_ptr<TlsSocket>> socket) { Brokers::connect(link, std::move(socket)); });
    } else {
      Brokers::connect(link, Failure(parsed.error()));
    }
    return link;
  }

  Result<std::unique_ptr<Listener>> listen(const std::string& address, const ActorRef& owner) override {
    CUELIGHT_ASSIGN(ListeningSockets listening, listen_on(address));

    std::string bound = to_string(listening.address);
    auto admission = std::make_shared<Admission>();
    const auto admit = [this, owner, admission, most = most_payload_bytes](std::unique_ptr<TlsSocket> socket,
                                                                           const std::string& peer) {
      Brokers::connect(
          brokers_.spawn({.owner = owner, .peer = peer, .admission = admission, .most_payload_bytes = most}),
          std::move(socket));
    };
    auto acceptor = std::make_shared<Acceptor>(std::move(listening), keys_, timings_.handshake, log_, admit);
    return std::make_unique<TlsListener>(handshake_thread_, std::move(acceptor), std::move(admission),
                                         std::move(bound));
  }

  bool can_share_memory() const override { return true; }

 private:
  std::shared_ptr<const ClusterKeys> keys_;
  Log log_;
  LinkTimings timings_;
  std::shared_ptr<HandshakeThread> handshake_thread_;
  Brokers brokers_;
};

}  // namespace

Result<std::unique_ptr<Network>> make_tls_network(ActorSystem& actors, const std::filesystem::path& keys,
                                                  const Log& log, const LinkTimings& timings) {
  const ForkGuard guard;  // OpenSSL takes locks of the whole process.
  CUELIGHT_ASSIGN(auto loaded, load_keys(keys, log));
  CUELIGHT_ASSIGN(auto sockets, SocketSet::create());
  CUELIGHT_ASSIGN(auto handshake_thread, HandshakeThread::start());
  return std::make_unique<TlsNetwork>(actors, std::move(loaded), log, timings, std::move(handshake_thread),
                                      std::move(sockets));
}

}  // namespace cuelight
