#include "server/transport/http_listener.h"

#include <poll.h>

#include <condition_variable>
#include <list>
#include <utility>

// Clang cannot read this Asio's coroutines with GCC's library.
#define BOOST_ASIO_DISABLE_CO_AWAIT
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "server/limits.h"

namespace cuelight::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using SocketError = boost::system::error_code;
using Transferred = std::function<void(const SocketError&, size_t)>;

// Reading or writing more than this would hold up a socket thread's other connections.
constexpr size_t kLargeMessageBytes = 64 << 10;
constexpr size_t kLargestRead = 256 << 10;
constexpr std::chrono::seconds kDeadlineCheckInterval{1};
// A socket that is closed with bytes unread is reset, and its client may then never see the response.
constexpr std::chrono::seconds kLingerTime{2};

std::string header_text(boost::beast::string_view text) { return {text.data(), text.size()}; }

class HttpSession;

// What the sessions of a listener share.
struct HttpContext {
  const Access& access;
  const TrafficLimits limits;
  ByteBudget& budget;
  const HttpHandler handler;
  std::optional<asio::ssl::context> tls;
  asio::thread_pool* large_work = nullptr;
  std::atomic<bool> is_draining = false;
  std::mutex mutex;
  std::condition_variable session_ended;
  std::list<std::weak_ptr<HttpSession>> sessions;
};

// One connection. All but respond() happens on its socket's thread.
class HttpSession : public std::enable_shared_from_this<HttpSession> {
 public:
  HttpSession(HttpContext& context, asio::io_context& io, tcp::socket socket)
      : context_(context), io_(io), socket_(std::move(socket)), timer_(io) {}

  void start(std::list<std::weak_ptr<HttpSession>>::iterator place, bool is_one_too_many) {
    place_ = place;
    is_one_too_many_ = is_one_too_many;
    SocketError ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    deadline_ = Clock::now() + (is_one_too_many ? kLingerTime : kTransferTime);
    watch_deadline();
    if (!context_.tls) return begin_request();
    tls_.emplace(socket_, *context_.tls)
        .async_handshake(asio::ssl::stream_base::server,
                         [self = shared_from_this()](const SocketError& error) {
                           error ? self->close() : self->begin_request();
                         });
  }

  // A connection that has had no request is about to bring one.
  void close_if_idle() {
    asio::post(io_, [self = shared_from_this()] {
      SocketError ignored;
      if (self->is_idle_ && self->socket_.available(ignored) == 0) self->close();
    });
  }

 private:
  void close() {
    if (!place_) return;
    SocketError ignored;
    socket_.close(ignored);
    timer_.cancel();
    const std::lock_guard lock(context_.mutex);
    context_.sessions.erase(*std::exchange(place_, std::nullopt));
    context_.session_ended.notify_all();
  }

  void watch_deadline() {
    timer_.expires_after(kDeadlineCheckInterval);
    timer_.async_wait([self = shared_from_this()](const SocketError& error) {
      if (!error && self->place_) Clock::now() > self->deadline_ ? self->close() : self->watch_deadline();
    });
  }

  void read_some(size_t bytes, Transferred done) {
    tls_ ? tls_->async_read_some(buffer_.prepare(bytes), std::move(done))
         : socket_.async_read_some(buffer_.prepare(bytes), std::move(done));
  }

  void write(std::string_view head, std::string_view body, Transferred done) {
    const std::array pieces = {asio::buffer(head), asio::buffer(body)};
    tls_ ? asio::async_write(*tls_, pieces, std::move(done))
         : asio::async_write(socket_, pieces, std::move(done));
  }

  void begin_request() {
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(context_.limits.request_bytes);
    charge_ = std::make_shared<ByteBudget::Charge>(context_.budget);
    received_ = 0;
    is_head_ = false;
    if (buffer_.size() > 0) return take_bytes(buffer_.size());
    if (buffer_.capacity() > kMostHeaderBytes) buffer_.shrink_to_fit();
    read_more();
  }

  void read_more() {
    read_some(
        parser_->is_header_done() ? std::clamp(received_, kMostHeaderBytes, kLargestRead) : kMostHeaderBytes,
        [self = shared_from_this()](const SocketError& error, size_t bytes) {
          self->buffer_.commit(bytes);
          error ? self->close() : self->take_bytes(bytes);
        });
  }

  void take_bytes(size_t bytes) try {
    is_idle_ = false;
    if (received_ == 0) began_ = Clock::now();
    received_ += bytes;
    deadline_ = began_ + (parser_->is_header_done() ? time_to_transfer(received_) : kTransferTime);
    // Small requests are always read, so that probes pass and the refusal can say more.
    if (received_ > kMostHeaderBytes) {
      if (const Status room = charge_->grow(bytes); !room) return refuse(http_error(room.error()));
    }
    SocketError error;
    const bool had_header = parser_->is_header_done();
    while (!error && buffer_.size() > 0 && !parser_->is_done()) {
      const bool is_in_header = !parser_->is_header_done();
      buffer_.consume(parser_->put(buffer_.data(), error));
      if (error || !is_in_header || !parser_->is_header_done()) continue;
      if (std::optional<HttpResponse> refusal = screen()) return refuse(std::move(*refusal));
    }
    if (error == http::error::body_limit)
      return refuse(
          http_error(413, fmt::format("the body has more than {} bytes", context_.limits.request_bytes)));
    if (error == http::error::header_limit ||
        (error == http::error::need_more && buffer_.size() > kMostHeaderBytes))
      return refuse(http_error(431, fmt::format("the headers have more than {} bytes", kMostHeaderBytes)));
    if (error && error != http::error::need_more)
      return refuse(http_error(400, "the request is not HTTP/1.1: " + error.message()));
    if (parser_->is_done()) return handle();
    if (had_header || !parser_->is_header_done() ||
        !boost::beast::iequals(parser_->get()[http::field::expect], "100-continue"))
      return read_more();
    write("HTTP/1.1 100 Continue\r\n\r\n", "",
          [self = shared_from_this()](const SocketError& failure, size_t) {
            failure ? self->close() : self->read_more();
          });
  } catch (const std::bad_alloc&) {
    refuse(http_error(503, "the server has no memory for the request"));
  }

  // Before any of the body is kept.
  std::optional<HttpResponse> screen() {
    const auto& header = parser_->get();
    is_head_ = header.method() == http::verb::head;
    const bool only_asks = (is_head_ || header.method() == http::verb::get) && parser_->is_done();
    const bool is_probe = only_asks && header.target().starts_with("/v2/health/");
    if (is_one_too_many_ && !is_probe && !(only_asks && header.target() == "/metrics"))
      return http_error(
          503, fmt::format("the server is overloaded: it has {} connections", context_.limits.connections));
    if (!is_probe && !context_.access.accepts(header_text(header[http::field::authorization])))
      return http_error(401, kTokenIsNeeded);
    if (context_.access.refuses_web_pages() && header.count(http::field::origin) > 0)
      return http_error(403, "requests from web pages need a server that has a token, or that is --open");
    if (!is_head_ && header.method() != http::verb::get && header.method() != http::verb::post)
      return http_error(405, "only GET and POST are taken");
    return std::nullopt;
  }

  void handle() {
    auto& message = parser_->get();
    keeps_alive_ = message.keep_alive() && !is_one_too_many_;
    deadline_ = Clock::time_point::max();  // The request has one of its own.
    HttpRequest request{.is_post = message.method() == http::verb::post,
                        .target = header_text(message.target()),
                        .body = std::move(message.body()),
                        .encoding = header_text(message[http::field::content_encoding]),
                        .json_length = header_text(message["Inference-Header-Content-Length"]),
                        .arrival = Clock::now(),
                        .is_abandoned =
                            [socket = socket_.native_handle()] {
                              pollfd watched{socket, POLLRDHUP};
                              return ::poll(&watched, 1, 0) > 0;
                            },
                        .charge = charge_};
    const bool is_large = request.body.size() > kLargeMessageBytes || !request.encoding.empty();
    auto work = [self = shared_from_this(), request = std::move(request)]() mutable {
      const Respond respond = std::bind_front(&HttpSession::respond, self);
      try {
        self->context_.handler(std::move(request), respond);
      } catch (const std::bad_alloc&) {
        respond_with(respond, http_error(503, "the server has no memory for the request"));
      }
    };
    is_large ? asio::post(*context_.large_work, std::move(work)) : work();
  }

  void respond(size_t bytes, std::function<HttpResponse()> make) {
    auto work = [self = shared_from_this(), make = std::move(make)]() mutable {
      HttpResponse response;
      try {
        response = std::exchange(make, nullptr)();
      } catch (const std::bad_alloc&) {
        response = http_error(503, "the server has no memory for the response");
      }
      asio::dispatch(self->io_,
                     [self, response = std::move(response)]() mutable { self->send(std::move(response)); });
    };
    bytes > kLargeMessageBytes ? asio::post(*context_.large_work, std::move(work))
                               : asio::post(io_, std::move(work));
  }

  void refuse(HttpResponse response) {
    keeps_alive_ = false;
    parser_.reset();
    charge_ = std::make_shared<ByteBudget::Charge>(context_.budget);
    send(std::move(response));
  }

  void send(HttpResponse response) {
    keeps_alive_ &= !context_.is_draining;
    body_ = std::move(response.body);
    charge_->add(body_.size());
    deadline_ = Clock::now() + time_to_transfer(body_.size());
    head_ =
        fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n",
                    response.status, header_text(http::obsolete_reason(http::int_to_status(response.status))),
                    response.content_type, body_.size(), keeps_alive_ ? "keep-alive" : "close");
    if (response.json_length)
      head_ += fmt::format("Inference-Header-Content-Length: {}\r\n", *response.json_length);
    head_ += response.status == 401   ? "WWW-Authenticate: Bearer\r\n\r\n"
             : response.status == 503 ? "Retry-After: 1\r\n\r\n"
                                      : "\r\n";
    write(head_, is_head_ ? std::string_view() : body_,
          [self = shared_from_this()](const SocketError& error, size_t) {
            error ? self->close() : self->after_response();
          });
  }

  void after_response() {
    std::string().swap(body_);
    charge_.reset();
    if (!keeps_alive_ || (context_.is_draining && buffer_.size() == 0)) {
      SocketError ignored;
      socket_.shutdown(tcp::socket::shutdown_send, ignored);
      deadline_ = Clock::now() + kLingerTime;
      return linger();
    }
    deadline_ = Clock::now() + kIdleConnectionTime;
    is_idle_ = true;
    begin_request();
  }

  void linger() {
    read_some(kLargeMessageBytes, [self = shared_from_this()](const SocketError& error, size_t) {
      error ? self->close() : self->linger();
    });
  }

  HttpContext& context_;
  asio::io_context& io_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer timer_;
  std::optional<std::list<std::weak_ptr<HttpSession>>::iterator> place_;  // Until it is closed.
  Clock::time_point deadline_;
  Clock::time_point began_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  std::shared_ptr<ByteBudget::Charge> charge_;
  size_t received_ = 0;  // Of this request.
  std::string head_;
  std::string body_;
  bool is_one_too_many_ = false;
  bool is_idle_ = false;  // Between two requests.
  bool is_head_ = false;
  bool keeps_alive_ = false;
};

Status configure_tls(const TlsTexts& texts, asio::ssl::context& tls) {
  SocketError error;
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  tls.set_password_callback(
      [](size_t, auto) { return std::string(); });  // OpenSSL would ask on the terminal.
  tls.use_certificate_chain(asio::buffer(texts.certificate), error);
  if (error) return invalid("the TLS certificate cannot be used: {}", error.message());
  tls.use_private_key(asio::buffer(texts.key), asio::ssl::context::pem, error);
  if (error || SSL_CTX_check_private_key(tls.native_handle()) != 1)
    return invalid("the TLS key has a passphrase, or is not the certificate's");
  if (texts.client_authority.empty()) return {};
  tls.add_certificate_authority(asio::buffer(texts.client_authority), error);
  tls.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
  const unsigned char context_id = 1;  // Without one, a client that resumes a session is refused.
  SSL_CTX_set_session_id_context(tls.native_handle(), &context_id, 1);
  return error ? invalid("the clients' authority cannot be used: {}", error.message()) : Status();
}

class BeastListener final : public HttpListener {
 public:
  BeastListener(const Access& access, const TrafficLimits& limits, ByteBudget& budget, HttpHandler handler)
      : context_{access, limits, budget, std::move(handler)},
        loops_(thread_count()),
        large_work_(thread_count() + 1) {
    context_.large_work = &large_work_;
  }

  ~BeastListener() override {
    large_work_.stop();
    large_work_.join();
    for (asio::io_context& loop : loops_) loop.stop();
    threads_.clear();
  }

  Status listen(const SocketAddress& address) try {
    if (const TlsTexts& texts = context_.access.tls(); !texts.key.empty())
      CUELIGHT_TRY(configure_tls(texts, context_.tls.emplace(asio::ssl::context::tls_server)));
    acceptor_ = tcp::acceptor(loops_.front(), {asio::ip::make_address(address.host), address.port});
    address_ = SocketAddress{address.host, acceptor_.local_endpoint().port()}.text();
    accept();
    for (asio::io_context& loop : loops_) {
      threads_.emplace_back([&loop] {
        pthread_setname_np(pthread_self(), "cuelight.http");
        const auto guard = asio::make_work_guard(loop);
        loop.run();
      });
    }
    return {};
  } catch (const boost::system::system_error& error) {
    return unavailable("cannot listen on {}: {}", address.text(), error.code().message());
  }

  std::string address() const override { return address_; }

  size_t connections() const override {
    const std::lock_guard lock(context_.mutex);
    return context_.sessions.size();
  }

  void drain(Clock::time_point deadline) override {
    context_.is_draining = true;
    std::unique_lock lock(context_.mutex);
    asio::post(loops_.front(), [this] {
      SocketError error;
      acceptor_.non_blocking(true, error);
      while (!error) {  // Those that the kernel has accepted already would be reset.
        tcp::socket socket = acceptor_.accept(loops_.front(), error);
        if (!error) admit(loops_.front(), std::move(socket));
      }
      acceptor_.close(error);
      const std::lock_guard closing(context_.mutex);
      is_accepting_ = false;
      for (const auto& weak : context_.sessions) {
        if (const auto session = weak.lock()) session->close_if_idle();
      }
      context_.session_ended.notify_all();
    });
    context_.session_ended.wait_until(lock, deadline,
                                      [this] { return !is_accepting_ && context_.sessions.empty(); });
  }

 private:
  static size_t thread_count() { return std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U); }

  void accept() {
    asio::io_context& loop = loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(loop, [this, &loop](const SocketError& error, tcp::socket socket) {
      if (!error) admit(loop, std::move(socket));
      if (!acceptor_.is_open()) return;
      if (!error) return accept();
      constexpr std::chrono::milliseconds kPauseAfterError{
          100};  // Most likely there is no descriptor to be had.
      pause_.expires_after(kPauseAfterError);
      pause_.async_wait([this](const SocketError&) { accept(); });
    });
  }

  // A few past the limit are told why they are refused. Any further ones are just closed.
  void admit(asio::io_context& loop, tcp::socket socket) {
    constexpr size_t kMostRefusals = 256;
    const std::lock_guard lock(context_.mutex);
    const size_t count = context_.sessions.size();
    if (count >= context_.limits.connections + kMostRefusals) return;
    const auto session = std::make_shared<HttpSession>(context_, loop, std::move(socket));
    asio::post(loop, [session, place = context_.sessions.emplace(context_.sessions.end(), session),
                      is_one_too_many = count >= context_.limits.connections] {
      session->start(place, is_one_too_many);
    });
  }

  mutable HttpContext context_;
  std::deque<asio::io_context> loops_;
  asio::thread_pool large_work_;
  tcp::acceptor acceptor_{loops_.front()};
  asio::steady_timer pause_{loops_.front()};
  std::string address_;
  size_t accepted_ = 0;
  bool is_accepting_ = true;
  std::vector<std::jthread> threads_;
};

}  // namespace

Result<std::unique_ptr<HttpListener>> HttpListener::start(const std::string& address, const Access& access,
                                                          const TrafficLimits& limits, ByteBudget& budget,
                                                          HttpHandler handler) {
  CUELIGHT_ASSIGN(const SocketAddress own, access.check_listening(address));
  auto listener = std::make_unique<BeastListener>(access, limits, budget, std::move(handler));
  CUELIGHT_TRY(listener->listen(own));
  return listener;
}

}  // namespace cuelight::server
