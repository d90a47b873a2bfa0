#include <sys/resource.h>

#include "actors/link/link_rig.h"
#include "cuelight/actors/worker/process_memory.h"

namespace cuelight::test {
namespace {

using std::chrono::milliseconds;
using testing::AllOf;
using testing::HasSubstr;

// The worker's owner hears of this client first, so it has heard of no refused peer.
void expect_a_client_is_served(LinkEnd& worker, LinkEnd& client) {
  client.dial(worker.listener->address()).send(numbered(77));
  client.await_up();
  worker.await_up();
  EXPECT_EQ(worker.next().text(), "77");
}

// Of the whole process, while this thread sleeps.
double share_of_a_core() {
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(milliseconds(200));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / 0.2;
}

TEST_F(Links, RefuseAnotherClustersKeysAtBothEnds) {
  const std::filesystem::path other = folder / "other";
  must(make_keys(other));
  LinkEnd worker(keys), client(keys), foreign(other);
  foreign.dial(worker.listen()).send(numbered(1));
  EXPECT_THAT(foreign.next().text(), HasSubstr("another cluster's keys than those in " + other.string()));

  RawPeer unchecking(worker.listener->address());
  ASSERT_TRUE(unchecking.start_tls(other));
  EXPECT_EQ(unchecking.read(), "");
  EXPECT_THAT(take_openssl_error(), HasSubstr("alert unknown ca"));
  expect_a_client_is_served(worker, client);
}

TEST_F(Links, RefuseNoCertificateAndOldTlsWithAnAlertAndALogLine) {
  testing::internal::CaptureStderr();
  {
    LinkEnd worker(keys, kNoTimers, LogLevel::kInfo), client(keys);
    RawPeer anonymous(worker.listen());
    EXPECT_TRUE(anonymous.start_tls({}));
    EXPECT_EQ(anonymous.read(), "");
    EXPECT_THAT(take_openssl_error(), HasSubstr("alert certificate required"));

    RawPeer old(worker.listener->address());
    EXPECT_FALSE(old.start_tls(keys, false, TLS1_2_VERSION));
    EXPECT_THAT(take_openssl_error(), HasSubstr("alert protocol version"));
    expect_a_client_is_served(worker, client);
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("refused a link from 127.0.0.1:"), HasSubstr("it has no keys")));
}

TEST_F(Links, TellAClientOfAnotherVersionOurs) {
  LinkEnd worker(keys), client(keys);
  RawPeer newer(worker.listen());
  ASSERT_TRUE(newer.start_tls(keys));
  newer.write(greeting(999) + framed(numbered(1)));
  EXPECT_EQ(newer.read(), greeting());
  expect_a_client_is_served(worker, client);
}

TEST_F(Links, ADialSaysWhyItFailed) {
  const auto greets = [&](const std::string& bytes) {
    return [this, bytes](RawPeer& peer) {
      ASSERT_TRUE(peer.start_tls(keys, true));
      peer.write(bytes);
    };
  };
  const std::vector<std::pair<std::string, std::function<void(RawPeer&)>>> servers = {
      {"protocol version 2, and this end version 3", greets(greeting(2))},
      {"not a cuelight worker (it sent another greeting)", greets("220 mail service ready")},
      {"not a cuelight worker (TLS", [](RawPeer& peer) { peer.write("HTTP/1.1 400 Bad Request\r\n\r\n"); }},
      {"it refused the keys in " + keys.string(),
       [&](RawPeer& peer) {
         peer.verify = nullptr;
         EXPECT_FALSE(peer.start_tls(keys, true));
         ERR_clear_error();
       }},
  };
  LinkEnd client(keys);
  const RawPeer server;
  const std::string address = server.listen();
  for (const auto& [reason, serve] : servers) {
    const ActorRef link = client.dial(address);
    RawPeer accepted(server.accept());
    serve(accepted);
    const Received down = client.next();
    EXPECT_THAT(down.text(), HasSubstr(reason));
    EXPECT_EQ(down.link, link);
  }

  client.dial(address);
  ::close(server.accept());
  EXPECT_THAT(client.next().text(), HasSubstr("the handshake broke off"));
  const RawPeer unlistened;
  client.dial(unlistened.bind());
  EXPECT_THAT(client.next().text(), HasSubstr("connection refused"));
  client.dial("nowhere");
  EXPECT_THAT(client.next().text(), HasSubstr("'nowhere' is not an address"));
}

TEST_F(Links, AHandshakeHasATimeLimitAtBothEnds) {
  LinkEnd end(keys, {.handshake = milliseconds(50)});
  const RawPeer mute;
  end.dial(mute.listen());
  EXPECT_THAT(end.next().text(), HasSubstr("timed out after 0.05 s"));
  EXPECT_EQ(RawPeer(end.listen()).read(), "");
}

TEST_F(Links, DropGarbageBeforeTheHandshake) {
  LinkEnd worker(keys), client(keys);
  const std::string address = worker.listen();
  const std::string huge_record("\x16\x03\x01\xff\xff", 5);
  const std::string huge_hello("\x16\x03\x01\x00\x04\x01\xff\xff\xff", 9);
  for (const std::string& garbage : {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(32, '\xff'),
                                     std::string(50'000, '\0'), huge_record, huge_hello, greeting()}) {
    const RawPeer peer(address);
    peer.write(garbage);
    EXPECT_LE(peer.read().size(), 7U);  // At most an alert, and then the end.
  }
  expect_a_client_is_served(worker, client);
}

TEST_F(Links, EndAtAMalformedFrameWithTheReason) {
  const auto tensor = [](uint32_t dtype, uint32_t rank, std::initializer_list<int64_t> shape) {
    return framed(numbered(1), 2) + wire_bytes({dtype, rank}) + wire_bytes(shape);
  };
  const auto words = [](std::initializer_list<uint64_t> all) {
    return wire_bytes<uint32_t>({static_cast<uint32_t>(all.size()), 0}) + wire_bytes(all);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {wire_bytes<uint32_t>({~0U, 0}), "the limit is 268435456"},
      {wire_bytes<uint32_t>({1, ~0U}), "tensors, and the limit is"},
      {wire_bytes<uint32_t>({0, 1}), "has no message"},
      {words({~uint64_t{0}}), "malformed"},
      {words({uint64_t{9} << 32, 0}), "malformed"},
      {words({uint64_t{1} << 32, uint64_t{100} << 32}), "malformed"},
      {framed(close_link()), "never crosses"},
      {framed(make_frame({}, [](auto message) { message.setLinkUp("a:1"); })), "never crosses"},
      {framed(make_frame({}, [](auto message) { message.initLinkDown(); })), "never crosses"},
      {tensor(8, 0, {-1}), "-1 bytes of text"},
      {tensor(14, 0, {}), "unknown element type 14"},
      {tensor(257, 0, {}), "unknown element type 257"},
      {tensor(1, ~0U, {}), "axes, and the limit is"},
      {tensor(1, 1, {-1}), "negative size"},
      {tensor(1, 2, {int64_t{1} << 40, int64_t{1} << 40}), "past the limit"},
  };
  LinkEnd worker(keys);
  const std::string address = worker.listen();
  for (const auto& [bytes, reason] : cases) {
    RawPeer peer(address);
    peer.greet(keys);
    peer.write(framed(numbered(5)) + bytes);
    worker.await_up();
    EXPECT_EQ(worker.next().text(), "5");
    EXPECT_THAT(worker.next().text(), AllOf(HasSubstr("down: refused what it sent"), HasSubstr(reason)));
  }
}

TEST_F(Links, AnAnnouncedLengthCommitsNoMemory) {
  LinkEnd worker(keys);
  const std::string address = worker.listen();
  for (const std::string& announcement :
       {wire_bytes<uint32_t>({32 << 20, 0}),
        framed(numbered(1), 2) + wire_bytes<uint32_t>({2, 1}) + wire_bytes<int64_t>({256 << 20})}) {
    const size_t before = resident_memory();
    ASSERT_GT(before, 0);
    RawPeer peer(address);
    peer.greet(keys);
    // One record, so the announcement has been read when the frame comes.
    peer.write(framed(numbered(5)) + announcement + "some bytes");
    worker.await_up();
    EXPECT_EQ(worker.next().text(), "5");
    EXPECT_LT(resident_memory(), before + 50'000'000);
    SSL_shutdown(peer.tls());
    EXPECT_EQ(worker.next().text(), "down: it closed the link");
  }
}

TEST_F(Links, SilentConnectionsCostLittleAndLockNobodyOut) {
  LinkEnd worker(keys), client(keys);
  const std::string address = worker.listen();
  const size_t before = resident_memory();
  ASSERT_GT(before, 0);
  std::deque<RawPeer> silent_peers;
  for (int count = 0; count < 300; ++count) {
    silent_peers.emplace_back(address);
    if (count % 2) silent_peers.back().write("\x16");
  }
  expect_a_client_is_served(worker, client);
  EXPECT_EQ(silent_peers.front().read(), "");
  EXPECT_LT(resident_memory(), before + 50'000'000);
  EXPECT_LT(share_of_a_core(), 0.2);
}

// Lowers the limit to the descriptors that are open.
class NoMoreDescriptors {
 public:
  NoMoreDescriptors() {
    ::getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit lowered{static_cast<rlim_t>(Descriptor(::socket(AF_INET, SOCK_STREAM, 0)).number()),
                         before_.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &lowered);
  }
  ~NoMoreDescriptors() { ::setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

TEST_F(Links, AListenerOutOfDescriptorsDropsPendingHandshakesAndThenPauses) {
  LinkEnd worker(keys);
  const std::string address = worker.listen();
  const auto expect_served = [&](RawPeer& peer) {
    peer.greet(keys);
    worker.await_up();
    peer.write(framed(numbered(1)));
    EXPECT_EQ(worker.next().text(), "1");
  };
  RawPeer silent(address), first(address), second, third;
  expect_served(first);
  {
    const NoMoreDescriptors limit;
    second.connect(address);
    EXPECT_EQ(silent.read(), "");
  }
  expect_served(second);
  {
    const NoMoreDescriptors limit;
    third.connect(address);
    EXPECT_LT(share_of_a_core(), 0.2);
  }
  expect_served(third);
}

}  // namespace
}  // namespace cuelight::test
