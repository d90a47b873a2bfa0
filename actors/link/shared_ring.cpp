#include "cuelight/actors/link/shared_ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/runtime/support/round_up.h"

namespace cuelight {

struct SharedRing::Header {
  alignas(kTensorAlignment) std::atomic<uint64_t> written;
  alignas(kTensorAlignment) std::atomic<uint64_t> freed;
  alignas(kTensorAlignment) std::atomic<bool> wants_waking;
};

struct alignas(kTensorAlignment) SharedRing::BlockHeader {
  static constexpr uint64_t kSkipsToStart = UINT64_MAX;

  uint64_t bytes;
  Label label;
};

namespace {

static_assert(std::atomic<uint64_t>::is_always_lock_free, "another process uses the same atomics");

// A page takes memory only once it is written. A block that finds no room crosses the link instead.
constexpr size_t kMostRingBytes = size_t{32} << 20;
constexpr size_t kLeastRingBytes = size_t{64} << 10;
// So that neither end can make the other's mapping fault.
constexpr int kRingSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// An abstract one, which is no file and ends with its socket.
struct RingAddress {
  explicit RingAddress(uint64_t name) {
    const char* const end = fmt::format_to(address.sun_path + 1, "cuelight-{:016x}", name);
    size = end - reinterpret_cast<const char*>(&address);
  }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size = 0;
};

// A secret, with one descriptor beside it.
struct RingDatagram {
  uint64_t secret = 0;
  iovec data{&secret, sizeof(secret)};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = control.size()};

  cmsghdr& rights() { return *reinterpret_cast<cmsghdr*>(control.data()); }
};

int datagram_socket() { return ::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

}  // namespace

std::shared_ptr<SharedRing> SharedRing::offer(wire::MemoryRequest::Reader request, size_t most_bytes) {
  const Descriptor socket(datagram_socket());
  const RingAddress to(request.getName());
  if (::connect(socket.number(), reinterpret_cast<const sockaddr*>(&to.address), to.size) != 0)
    return nullptr;
  const Descriptor file(::memfd_create("cuelight ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const size_t bytes = std::clamp(most_bytes - most_bytes % kLeastRingBytes, kLeastRingBytes, kMostRingBytes);
  const int number = file.number();
  if (::ftruncate(number, static_cast<off_t>(bytes)) != 0 || ::fcntl(number, F_ADD_SEALS, kRingSeals) != 0)
    return nullptr;
  std::shared_ptr<SharedRing> ring = map(file);
  RingDatagram datagram{request.getSecret()};
  datagram.rights().cmsg_len = datagram.control.size();
  datagram.rights().cmsg_level = SOL_SOCKET;
  datagram.rights().cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(&datagram.rights()), &number, sizeof(number));
  return ring && ::sendmsg(socket.number(), &datagram.message, MSG_NOSIGNAL) > 0 ? ring : nullptr;
}

std::shared_ptr<SharedRing> SharedRing::map(const Descriptor& file) {
  struct stat status {};
  const int seals = ::fcntl(file.number(), F_GET_SEALS);
  if (seals < 0 || (seals & kRingSeals) != kRingSeals || ::fstat(file.number(), &status) != 0) return nullptr;
  const auto bytes = static_cast<size_t>(status.st_size);
  if (bytes == 0 || bytes % kLeastRingBytes != 0 || bytes > kMostRingBytes) return nullptr;
  void* const memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (memory == MAP_FAILED) return nullptr;
  return std::make_shared<SharedRing>(std::span(static_cast<std::byte*>(memory), bytes));
}

SharedRing::SharedRing(std::span<std::byte> mapping)
    : mapping_(mapping), capacity_(mapping.size() - sizeof(Header)) {}

SharedRing::~SharedRing() { ::munmap(mapping_.data(), mapping_.size()); }

SharedRing::Header& SharedRing::header() const { return *reinterpret_cast<Header*>(mapping_.data()); }

std::byte* SharedRing::at(uint64_t position) const {
  return mapping_.data() + sizeof(Header) + position % capacity_;
}

bool SharedRing::write(const Label& label, std::span<const std::byte> bytes) {
  const std::lock_guard lock(mutex_);
  const uint64_t size = sizeof(BlockHeader) + round_up(std::ssize(bytes), kTensorAlignment);
  uint64_t position = own_position_;
  const uint64_t used = position - header().freed, offset = position % capacity_;
  // It goes back to the start early, so that the same pages stay in use and in the caches.
  const bool has_room_at_start = used < offset && offset - used >= std::max(2 * size, capacity_ / 4);
  const bool restarts = has_room_at_start || offset + size > capacity_;
  const uint64_t skipped = restarts ? capacity_ - offset : 0;
  if (used > capacity_ || used + skipped + size > capacity_) return false;
  const auto put = [&](const BlockHeader& block) { std::memcpy(at(position), &block, sizeof(block)); };
  if (restarts) put({BlockHeader::kSkipsToStart});
  position += skipped;
  put({bytes.size(), label});
  std::ranges::copy(bytes, at(position) + sizeof(BlockHeader));
  header().written = own_position_ = position + size;
  return true;
}

bool SharedRing::take_wake_request() {
  return header().wants_waking && header().wants_waking.exchange(false);
}

std::chrono::duration<double> SharedRing::time_transfer(size_t bytes) {
  constexpr int kRounds = 4;  // The first faults the pages in.
  std::vector<std::byte> own(std::min(bytes, capacity_));
  auto least = std::chrono::duration<double>::max();
  for (int round = 0; round < kRounds; ++round) {
    const auto begin = std::chrono::steady_clock::now();
    std::ranges::copy(own, at(0));
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Or the second copy is left out.
    std::copy_n(at(0), own.size(), own.begin());
    least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - begin);
  }
  return least * static_cast<double>(bytes) / static_cast<double>(own.size());
}

bool SharedRing::has_unread() const { return header().written != own_position_; }

std::optional<SharedRing::Block> SharedRing::read() {
  const std::lock_guard lock(mutex_);
  if (!has_unread()) return std::nullopt;
  uint64_t position = own_position_;
  BlockHeader block{};
  std::memcpy(&block, at(position), sizeof(block));
  if (block.bytes == BlockHeader::kSkipsToStart) {
    position += capacity_ - position % capacity_;
    std::memcpy(&block, at(position), sizeof(block));
  }
  if (block.bytes > capacity_ - position % capacity_ - sizeof(block)) return std::nullopt;
  const auto bytes = static_cast<int64_t>(block.bytes);
  const uint64_t end = position + sizeof(block) + round_up(bytes, kTensorAlignment);
  if (end > header().written) return std::nullopt;
  own_position_ = end;
  held_.emplace_back(end, false);
  const std::byte* const data = at(position) + sizeof(block);
  const std::shared_ptr<const void> owner(
      data, [ring = shared_from_this(), end](const void*) { ring->release(end); });
  return Block{block.label, Tensor({DType::kUint8, {bytes}}, data, owner)};
}

void SharedRing::release(uint64_t end) {
  const std::lock_guard lock(mutex_);
  std::ranges::find(held_, std::pair(end, false))->second = true;
  for (; !held_.empty() && held_.front().second; held_.pop_front()) header().freed = held_.front().first;
}

void SharedRing::ask_to_be_woken() { header().wants_waking = true; }

RingRequest::RingRequest() : socket_(datagram_socket()), name_(random_token()), secret_(random_token()) {}

std::unique_ptr<RingRequest> RingRequest::make() {
  auto request = std::make_unique<RingRequest>();
  const RingAddress own(request->name_);
  if (::bind(request->socket_.number(), reinterpret_cast<const sockaddr*>(&own.address), own.size) != 0)
    return nullptr;
  return request;
}

void RingRequest::write(wire::MemoryRequest::Builder out) const {
  out.setName(name_);
  out.setSecret(secret_);
}

// Any process on the host can see the socket's name and send to it, but only the peer has the secret.
std::shared_ptr<SharedRing> RingRequest::take() const {
  constexpr int kMostDatagrams = 1024;  // More than a socket queues.
  for (int count = 0; count < kMostDatagrams; ++count) {
    RingDatagram datagram;
    if (::recvmsg(socket_.number(), &datagram.message, MSG_CMSG_CLOEXEC) < 0) break;
    if (datagram.rights().cmsg_type != SCM_RIGHTS || datagram.rights().cmsg_len != datagram.control.size())
      continue;
    int number = -1;
    std::memcpy(&number, CMSG_DATA(&datagram.rights()), sizeof(number));
    const Descriptor file(number);
    if (datagram.secret == secret_) return SharedRing::map(file);
  }
  return nullptr;
}

}  // namespace cuelight
