#include <fcntl.h>

#include <bit>
#include <cstring>
#include <future>
#include <numeric>
#include <set>

#include "actors/link/link_rig.h"
#include "cuelight/actors/link/framing.h"

namespace cuelight::test {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;
using testing::StartsWith;

constexpr LinkTimings kQuickTicks{kNoTimers.handshake, milliseconds(40), kNoTimers.linger};

// Each word differs, so that a chunk out of place shows.
Tensor counting(int64_t bytes) {
  Tensor tensor = must(Tensor::allocate({DType::kUint64, {bytes / 8}}));
  std::iota(tensor.mutable_values<uint64_t>().begin(), tensor.mutable_values<uint64_t>().end(), 1);
  return tensor;
}

void echo(const Received& received) {
  if (FrameReader(received.frame).message().isCancel()) received.link.send(received.frame);
}

void expect_payload(const Received& received, const std::vector<Tensor>& expected) {
  const auto payload = payload_of(received.frame);
  ASSERT_TRUE(payload) << received.text();
  ASSERT_EQ(payload->tensors.size(), expected.size());
  for (size_t index = 0; index < expected.size(); ++index) {
    const Tensor& tensor = payload->tensors[index];
    ASSERT_EQ(tensor.type(), expected[index].type());
    EXPECT_TRUE(tensor.size() == 0 ||
                !std::memcmp(tensor.data(), expected[index].data(), tensor.bytes().size()))
        << index;
  }
}

std::set<int> open_descriptors() {
  std::set<int> numbers;
  for (int number = 0; number < 1024; ++number) {
    if (::fcntl(number, F_GETFD) >= 0) numbers.insert(number);
  }
  return numbers;
}

TEST_F(Links, CarryEveryBitThereAndBack) {
  const std::vector<Tensor> tensors = {
      floats({2, 3}, {NAN, INFINITY, -INFINITY, -0.0F, std::bit_cast<float>(0xffa00001), 1e-45F}),
      floats({3, 0, 2}, {}),
      int64s({}, {-7}),
      Tensor(),
      counting(70'000),
      strings({3}, {"a", std::string(70'000, 'b'), ""}),
      strings({0}, {}),
      must(Tensor::of<uint8_t>({3}, {1, 2, 3}))};
  for (const std::optional<uint64_t> seed : {std::optional<uint64_t>(), std::optional<uint64_t>(1)}) {
    LinkEnd worker(keys, kNoTimers, LogLevel::kOff, seed);
    LinkEnd client(keys, kNoTimers, LogLevel::kOff, seed);
    worker.react = echo;
    const std::string address = worker.listen();
    const ActorRef link = client.dial(address);
    link.send(carrying(1, tensors));
    link.send(carrying(2, {}));
    link.send(numbered(3, std::make_shared<Attachment>()));

    EXPECT_THAT(worker.next().text(), StartsWith("up 127.0.0.1:"));
    EXPECT_EQ(client.next().text(), "up " + address);
    expect_payload(client.next(), tensors);
    expect_payload(client.next(), {});
    const Received bare = client.next();
    EXPECT_EQ(bare.text(), "3");
    EXPECT_EQ(bare.link, link);
    EXPECT_FALSE(bare.frame.attached<Attachment>());
  }
}

TEST_F(Links, SendAllInOrderBeforeTheyClose) {
  LinkEnd worker(keys), client(keys);
  const ActorRef link = client.dial(worker.listen());
  client.await_up();
  const auto payload_of = [](int number) {
    return std::vector{counting(number % 50 ? number * 8 : number * 4096)};
  };
  for (int number = 0; number < 1000; ++number) link.send(carrying(number, payload_of(number)));
  link.send(close_link());
  link.send(numbered(1000));

  const ActorRef other_end = worker.await_up();
  for (int number = 0; number < 1000; ++number) {
    const Received received = worker.next();
    ASSERT_EQ(received.text(), std::to_string(number));
    expect_payload(received, payload_of(number));
  }
  EXPECT_EQ(worker.next().text(), "down: it closed the link");
  other_end.send(numbered(1));
  client.network.reset();
  worker.network.reset();
  EXPECT_FALSE(client.has_received());
  EXPECT_FALSE(worker.has_received());
}

// It also outlasts one TLS key.
TEST_F(Links, ALargeTensorCrossesWholeWhileAnotherLinkAnswers) {
  LinkEnd worker(keys), client(keys);
  worker.react = [](const Received& received) {
    if (!payload_of(received.frame)) echo(received);
  };
  const std::string address = worker.listen();
  const ActorRef bulk = client.dial(address), quick = client.dial(address);
  for (LinkEnd* end : {&client, &client, &worker, &worker}) end->await_up();
  constexpr int kPings = 10;
  client.react = [&](const Received& received) {
    const int number = std::atoi(received.text().c_str());
    if (number > 0 && number < kPings) quick.send(numbered(number + 1));
  };

  const Tensor large = counting(300'000'000);
  bulk.send(carrying(0, {large}));
  quick.send(numbered(1));
  for (int ping = 1; ping <= kPings; ++ping) ASSERT_EQ(worker.next().text(), std::to_string(ping));
  expect_payload(worker.next(), {large});
}

TEST_F(Links, SpeakTheDocumentedBytes) {
  LinkEnd worker(keys);
  worker.react = echo;
  RawPeer peer(worker.listen());
  peer.greet(keys);
  EXPECT_STREQ(SSL_get_cipher_name(peer.tls()), "TLS_AES_128_GCM_SHA256");
  const std::string bytes = framed(numbered(9), 2) + wire_bytes<uint32_t>({1, 2}) +
                            wire_bytes<int64_t>({2, 1}) + wire_bytes({1.5F, -2.0F});
  for (const char byte : wire_bytes<uint32_t>({0, 0}) + bytes) peer.write({byte});

  worker.await_up();
  expect_payload(worker.next(), {floats({2, 1}, {1.5, -2})});
  EXPECT_EQ(peer.read(bytes.size()), bytes);
  EXPECT_FALSE(SSL_SESSION_is_resumable(SSL_get_session(peer.tls())));
}

TEST_F(Links, TakeTheDocumentedStringsAndEndOnMalformedOnes) {
  LinkEnd worker(keys);
  RawPeer peer(worker.listen());
  peer.greet(keys);
  for (const int64_t last_end : {3, 4}) {
    peer.write(framed(numbered(1), 2) + wire_bytes<uint32_t>({8, 1}) +
               wire_bytes<int64_t>({2, 3, 1, last_end}) + "abc");
  }
  worker.await_up();
  expect_payload(worker.next(), {strings({2}, {"a", "bc"})});
  EXPECT_THAT(worker.next().text(), HasSubstr("string[2] is malformed"));
}

TEST_F(Links, TakeTheDocumentedMarks) {
  LinkEnd worker(keys);
  RawPeer peer(worker.listen());
  peer.greet(keys);
  const std::string chunk(64 << 10, '\7');
  const std::string begin = wire_bytes<uint32_t>({2, 1}) + wire_bytes<int64_t>({(64 << 10) + 1}) + chunk;
  const Frame urgent = numbered(2);
  const std::string overtake =
      wire_bytes<uint32_t>({0xfffffffd, static_cast<uint32_t>(urgent.words().size())}) +
      framed(urgent).substr(8);
  peer.write(framed(numbered(1), 2) + begin + wire_bytes<uint32_t>({0xfffffffe, 0}));
  peer.write(framed(numbered(3), 2) + begin + overtake + wire_bytes<uint32_t>({0xffffffff, 0}) + "\7");
  peer.write(framed(numbered(4), 2) + begin + wire_bytes<uint32_t>({5, 0}));

  worker.await_up();
  EXPECT_EQ(worker.next().text(), "2");
  const Received whole = worker.next();
  EXPECT_EQ(whole.text(), "3");
  ASSERT_EQ(payload_of(whole.frame)->tensors.size(), 1);
  EXPECT_THAT(payload_of(whole.frame)->tensors[0].values<uint8_t>(),
              testing::AllOf(testing::SizeIs(chunk.size() + 1), testing::Each(7)));
  EXPECT_THAT(worker.next().text(), HasSubstr("unknown mark 5"));
}

// Moves at most so many bytes, and says whether the encoder has more.
bool pump(FrameEncoder& encoder, FrameDecoder& decoder, size_t bytes, std::vector<Frame>& frames) {
  while (bytes > 0) {
    const std::span<const std::byte> piece = encoder.take(std::min(bytes, decoder.space().size()));
    if (piece.empty()) return false;
    std::ranges::copy(piece, decoder.space().begin());
    must(decoder.filled(piece.size(), frames));
    bytes -= piece.size();
  }
  return true;
}

TEST(Framing, AFrameIsWithdrawnOrOvertakenWhereverItHasGot) {
  const std::vector<Tensor> tensors = {counting(3 * kChunkBytes), floats({0}, {}), counting(64),
                                       counting(kChunkBytes + 8)};
  constexpr size_t kPayloadBytes = 4 * kChunkBytes + 72;
  for (const bool withdraws : {false, true}) {
    for (size_t sent = 0; sent < kPayloadBytes;
         sent += sent % kChunkBytes < 400 ? 4 : kChunkBytes - sent % kChunkBytes) {
      SCOPED_TRACE(sent);
      FrameEncoder encoder;
      FrameDecoder decoder;
      std::vector<Frame> frames;
      int withdrawn = 0;
      for (const uint64_t number : {1, 2, 3}) {
        const Frame frame = carrying(number, tensors);
        payload_of(frame)->tag = number == 2 ? 8 : 7;
        payload_of(frame)->on_withdrawn = [&] { ++withdrawn; };
        must(encoder.push(frame));
      }
      pump(encoder, decoder, sent, frames);
      if (withdraws) encoder.withdraw(7);
      must(encoder.push(numbered(9, std::make_shared<Urgent>())));
      pump(encoder, decoder, kChunkBytes + 400, frames);
      ASSERT_FALSE(frames.empty());
      ASSERT_FALSE(pump(encoder, decoder, SIZE_MAX, frames));

      std::string order;
      for (const Frame& frame : frames) order += Received{{}, frame}.text();
      ASSERT_EQ(order, withdraws ? "92" : "9123");
      ASSERT_EQ(withdrawn, withdraws ? 2 : 0);
      for (const Frame& frame : std::span(frames).subspan(1)) expect_payload({{}, frame}, tensors);
      ASSERT_TRUE(encoder.is_empty());
    }
  }
}

TEST(Framing, TheMessagesThatWaitAreBounded) {
  constexpr size_t kWords = 1 << 17;
  const Frame megabyte(std::make_shared<uint64_t[]>(kWords), kWords);
  FrameEncoder encoder;
  for (size_t count = 1; count < kMostQueuedMessageBytes >> 20; ++count) must(encoder.push(megabyte));
  EXPECT_THAT(error_of(encoder.push(megabyte)), HasSubstr("unread"));
  encoder.take(1);
  must(encoder.push(megabyte));
}

TEST_F(Links, ClosingWithdrawsWhatHasATag) {
  LinkEnd worker(keys), client(keys);
  // In a handler, so that the link has the close before it can write on.
  client.react = [](const Received& received) {
    if (received.text() != "0") return;
    for (const uint64_t number : {1, 2, 3}) {
      const Frame frame = carrying(number, {counting(32 << 20)});
      payload_of(frame)->tag = number == 2 ? 0 : number;
      received.link.send(frame);
    }
    received.link.send(close_link());
  };
  client.dial(worker.listen());
  worker.await_up().send(numbered(0));
  EXPECT_EQ(worker.next().text(), "2");
  EXPECT_EQ(worker.next().text(), "down: it closed the link");
}

TEST_F(Links, AGracePeriodOutlastsASilenceAndThenEnds) {
  LinkEnd worker(keys, kQuickTicks);
  worker.react = [](const Received& received) {
    if (received.text().starts_with("up"))
      received.link.send(make_frame({}, [](auto out) { out.setSetGrace(10); }));
  };
  RawPeer silent(worker.listen());
  silent.greet(keys);
  worker.await_up();
  EXPECT_TRUE(FrameReader(worker.next().frame).message().isLinkSilent());
  EXPECT_THAT(worker.next().text(), HasSubstr("missed 15 heartbeats"));
}

TEST_F(Links, ADeadPeerIsReportedOnceAndRaisesNoSignal) {
  LinkEnd worker(keys);
  std::optional<RawPeer> peer(std::in_place, worker.listen());
  peer->greet(keys);
  peer->write(framed(numbered(1)));
  // The link writes to the dead socket twice before it can read of the death.
  worker.await_up();
  const ActorRef link = worker.next().link;
  worker.react = [&](const Received& received) {
    if (received.text() != "2") return;
    peer.reset();
    for (int count = 0; count < 3; ++count) link.send(numbered(3));
  };
  RawPeer other(worker.listener->address());
  other.greet(keys);
  worker.await_up();
  other.write(framed(numbered(2)));

  EXPECT_EQ(worker.next().text(), "2");
  const Received down = worker.next();
  EXPECT_THAT(down.text(), StartsWith("down: the connection was lost"));
  EXPECT_EQ(down.link, link);
  other.write(framed(numbered(4)));
  EXPECT_EQ(worker.next().text(), "4");
}

TEST_F(Links, ASilentPeerIsGivenUpAndAnIdleOneIsNot) {
  LinkEnd worker(keys, kQuickTicks);
  const std::string address = worker.listen();
  const ActorRef idle = worker.dial(address);
  worker.await_up();
  worker.await_up();

  for (int round = 0; round < 2; ++round) {
    RawPeer silent(address);
    silent.greet(keys);
    const ActorRef link = worker.await_up();
    EXPECT_EQ(silent.read(), std::string(5 * sizeof(uint64_t), '\0'));  // Heartbeats.
    const Received down = worker.next();
    EXPECT_THAT(down.text(), HasSubstr("missed 5 heartbeats"));
    EXPECT_EQ(down.link, link);
  }
  idle.send(numbered(1));
  EXPECT_EQ(worker.next().text(), "1");
}

TEST_F(Links, AnEndThatWasItselfHeldUpBlamesNoPeer) {
  LinkEnd end(keys, kQuickTicks);
  end.react = [](const Received& received) {
    if (received.text() != "1") return;
    std::this_thread::sleep_for(10 * kQuickTicks.tick);
    received.link.send(numbered(2));
  };
  const ActorRef link = end.dial(end.listen());
  end.await_up();
  end.await_up();
  link.send(numbered(1));
  EXPECT_EQ(end.next().text(), "1");
  EXPECT_EQ(end.next().text(), "2");
  std::this_thread::sleep_for(2 * kQuickTicks.tick);
  EXPECT_FALSE(end.has_received());
}

// The first ends by its ticks, and the second by its network's linger time.
TEST_F(Links, ClosingDoesNotWaitLongForAPeerThatDoesNotRead) {
  for (const LinkTimings& timings : {kQuickTicks, kNoTimers}) {
    auto payload = std::make_shared<Payload>(std::vector(64, counting(1 << 20)));
    const std::weak_ptr<Payload> queued = payload;
    LinkEnd worker(keys, timings);
    worker.react = [&](const Received& received) {
      received.link.send(numbered(1, std::move(payload)));
      received.link.send(close_link());
    };
    RawPeer stuck(worker.listen());
    stuck.greet(keys);
    worker.await_up();

    if (timings.tick == kNoTimers.tick) worker.network.reset();
    const auto deadline = std::chrono::steady_clock::now() + kLinkTimeout;
    while (!queued.expired() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(milliseconds(5));
    EXPECT_TRUE(queued.expired());
    EXPECT_FALSE(worker.has_received());
  }
}

TEST_F(Links, ClosingAbandonsADial) {
  LinkEnd client(keys);
  const RawPeer mute;
  const ActorRef link = client.dial(mute.listen());
  const RawPeer accepted(mute.accept());
  ASSERT_EQ(accepted.read(1), "\x16");  // TLS's handshake record.
  link.send(close_link());
  EXPECT_LT(accepted.read().size(), 4096U);
  EXPECT_FALSE(client.has_received());
}

TEST_F(Links, TheNetworksEndCutsItsLinksAndLeavesNoDescriptor) {
  const std::set<int> before = open_descriptors();
  {
    LinkEnd worker(keys), client(keys);
    client.dial(worker.listen());
    client.await_up();
    worker.await_up();
    for (const int number : open_descriptors()) {
      EXPECT_TRUE(before.contains(number) || ::fcntl(number, F_GETFD) & FD_CLOEXEC) << number;
    }
    worker.network.reset();
    EXPECT_THAT(worker.next().text(), HasSubstr("has shut down"));
    EXPECT_THAT(client.next().text(), StartsWith("down: the connection was lost"));
  }
  EXPECT_EQ(open_descriptors(), before);
}

TEST_F(Links, AListenerBindsOnlyItsHost) {
  LinkEnd worker(keys), client(keys);
  const HostAndPort bound = must(parse_address(worker.listen()));
  // A listener on every interface would have taken this address too.
  EXPECT_EQ(error_of(client.network->listen(to_string(HostAndPort{"127.0.0.2", bound.port}), client.owner)),
            "(no error)");
  EXPECT_THAT(error_of(client.network->listen(to_string(bound), client.owner)),
              HasSubstr(to_string(bound) + ": the port is in use"));
}

TEST_F(Links, AListenerEndsInAHandlerKeepsItsLinksAndFreesItsPort) {
  LinkEnd worker(keys), client(keys);
  worker.react = [&](const Received& received) {
    if (received.text() == "1") worker.listener.reset();
  };
  const std::string address = worker.listen();
  const ActorRef link = client.dial(address);
  client.await_up();
  worker.await_up();
  link.send(numbered(1));
  EXPECT_EQ(worker.next().text(), "1");
  link.send(numbered(2));
  EXPECT_EQ(worker.next().text(), "2");

  EXPECT_EQ(worker.listen(address), address);
  client.dial(address);
  client.await_up();
}

TEST_F(Links, TakeHostNames) {
  LinkEnd worker(keys), client(keys);
  const std::string address = worker.listen("localhost:0");
  EXPECT_THAT(address, StartsWith("localhost:"));
  client.dial(address);
  EXPECT_EQ(client.next().text(), "up " + address);
}

TEST_F(Links, TakeIpv6Literals) {
  const Descriptor probe(::socket(AF_INET6, SOCK_STREAM, 0));
  const sockaddr_in6 loopback{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  if (::bind(probe.number(), reinterpret_cast<const sockaddr*>(&loopback), sizeof(loopback)))
    GTEST_SKIP() << "no ::1 here";
  LinkEnd worker(keys), client(keys);
  client.dial(worker.listen("[::1]:0"));
  EXPECT_THAT(worker.next().text(), StartsWith("up [::1]:"));
}

// A caller that lends its thread may be the one that dials a lost worker again.
TEST_F(Links, EndWhileTheThreadThatDialledLives) {
  LinkEnd worker(keys);
  auto client = std::make_unique<LinkEnd>(keys);
  std::promise<void> dialled, may_exit;
  const std::jthread caller([&] {
    client->dial(worker.listen());
    dialled.set_value();
    may_exit.get_future().wait();
  });
  dialled.get_future().wait();
  client->await_up();
  const std::future<void> ended = std::async(std::launch::async, [&] { client.reset(); });
  EXPECT_EQ(ended.wait_for(kLinkTimeout), std::future_status::ready);
  may_exit.set_value();
}

TEST(Addresses, AreAHostAndAPort) {
  for (const char* good : {"a:0", "gpu-7.rack_2:65535", "10.0.0.1:80", "[::1]:7000"}) {
    EXPECT_EQ(to_string(must(parse_address(good))), good);
  }
  for (const char* bad :
       {"", "host", ":80", "host:", "host:65536", "host:-1", "host:80 ", "host:http", "::1:80", "[::1]",
        "[]:80", "[host]:80", "[1:2]:80", "a b:80", "a:1,b:2", "tcp://a:80"}) {
    EXPECT_THAT(error_of(check_address(bad)), HasSubstr("write HOST:PORT")) << bad;
  }
}

}  // namespace
}  // namespace cuelight::test
