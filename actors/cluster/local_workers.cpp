#include "cuelight/actors/cluster/local_workers.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <deque>
#include <thread>

#include "cuelight/actors/link/address.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/runtime/support/fork_guard.h"

namespace cuelight {
namespace {

using StartClock = std::chrono::steady_clock;

// Hundreds may start at once on a few cores. One alone takes milliseconds.
constexpr std::chrono::seconds kWorkerStartLimit{60};
constexpr size_t kLongestFirstLine = 16384;  // A reason may hold a few paths.
// So that a worker which cannot start, or dies at once, does not keep a core busy.
constexpr std::chrono::milliseconds kLeastTimeBetweenStarts{100};
constexpr std::chrono::seconds kPauseAfterFailedStart{1};
constexpr int kChildsListener = 3;  // The descriptor that `cuelight worker --child` listens on.

// The first line of `cuelight worker --child`.
constexpr std::string_view kListeningOn = "listening on ";
constexpr std::string_view kCannotStart = "cannot start: ";

// The command that was installed with libcuelight.so, if this code is in that. It lies in lib or lib/<arch>.
std::optional<std::filesystem::path> installed_command() {
  Dl_info object{};
  if (dladdr(&kLongestFirstLine, &object) == 0 || !object.dli_fname) return {};
  std::error_code unknown;
  const std::filesystem::path library = std::filesystem::canonical(object.dli_fname, unknown);
  if (!library.filename().string().starts_with("libcuelight.so")) return {};
  for (const char* way : {"../bin/cuelight", "../../bin/cuelight"}) {
    const std::filesystem::path command = (library.parent_path() / way).lexically_normal();
    if (std::filesystem::is_regular_file(command, unknown)) return command;
  }
  return {};
}

std::string worker_program(const ClusterOptions& cluster) {
  std::error_code unknown;
  // Absolute, as this process may have changed its folder by the time of a restart.
  if (const std::filesystem::path given = cluster.program; !given.empty())
    return given.has_parent_path() ? std::filesystem::absolute(given, unknown) : given;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", unknown);
  return self.filename() == "cuelight" ? self : installed_command().value_or("cuelight");
}

std::vector<std::string> worker_command(const RuntimeOptions& options, int threads,
                                        const std::filesystem::path& keys) {
  constexpr std::array kLevelNames = {"debug", "info", "warning", "off"};
  std::vector<std::string> words = {
      worker_program(options.cluster),
      "worker",
      "--child",
      fmt::format("--threads={}", threads),
      fmt::format("--device={}", options.device),
      fmt::format("--keys={}", std::filesystem::absolute(keys).string()),
      fmt::format("--log-level={}", kLevelNames[static_cast<size_t>(options.log_level)])};
  if (options.memory_cap > 0) words.push_back(fmt::format("--memory-cap={}", options.memory_cap));
  for (const std::filesystem::path& library : options.operator_libraries)
    words.push_back("--operators=" + std::filesystem::absolute(library).string());
  return words;
}

// The child's standard input and output are `control_socket`. It shares only standard error with this
// process, and has a process group of its own, so that Ctrl-C reaches the parent alone, which may have runs
// to finish.
Result<pid_t> spawn_on(int control_socket, int listener, std::vector<std::string> words) {
  // A copy that is none of the child's own numbers, which the control socket is about to take.
  const Descriptor passed(fcntl(listener, F_DUPFD_CLOEXEC, kChildsListener + 1));
  if (!passed) return system_failure();
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  pid_t child = 0;
  int code = posix_spawn_file_actions_adddup2(&actions, control_socket, STDIN_FILENO);
  if (code == 0) code = posix_spawn_file_actions_adddup2(&actions, control_socket, STDOUT_FILENO);
  if (code == 0) code = posix_spawn_file_actions_adddup2(&actions, passed.number(), kChildsListener);
  if (code == 0) code = posix_spawn_file_actions_addclosefrom_np(&actions, kChildsListener + 1);
  if (code == 0) code = posix_spawnp(&child, pointers[0], &actions, &attributes, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (code != 0) return system_failure(code);
  return child;
}

}  // namespace

// One worker. It ends by itself when the control socket closes, which the kernel sees to however this process
// ends.
class WorkerProcess {
 public:
  WorkerProcess(int control_socket, pid_t id) : control_socket_(control_socket), id_(id) {}
  ~WorkerProcess() {
    kill();
    while (id_ != 0 && waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  // It has nothing to save, and this ends a stopped one too.
  void kill() {
    if (!reap()) ::kill(id_, SIGKILL);
  }

  int control_socket() const { return control_socket_.number(); }

  // It gives up when `stop` becomes readable.
  Status await_listening(StartClock::time_point deadline, const Descriptor& stop) {
    std::string line;
    for (char next = 0; line.size() < kLongestFirstLine;) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - StartClock::now());
      std::array wanted = {pollfd{control_socket_.number(), POLLIN, 0}, pollfd{stop.number(), POLLIN, 0}};
      const int ready =
          poll(wanted.data(), wanted.size(), static_cast<int>(std::max<int64_t>(left.count(), 0)));
      if (wanted[1].revents != 0) return failure(ErrorKind::kCancelled, "the runtime is ending");
      if (ready == 0) return unavailable("it was not listening after {} s", kWorkerStartLimit.count());
      const ssize_t count = ready < 0 ? -1 : read(control_socket_.number(), &next, 1);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return early_end();
      if (next == '\n') break;
      line += next;
    }
    if (line.starts_with(kListeningOn)) return {};
    if (line.starts_with(kCannotStart)) return invalid("{}", line.substr(kCannotStart.size()));
    return invalid("it does not answer as the cuelight command does");
  }

 private:
  // Whether it has ended. The host program may have reaped it, and then its id may be another's.
  bool reap() {
    if (id_ != 0 && waitpid(id_, &status_, WNOHANG) != 0) id_ = 0;
    return id_ == 0;
  }

  // A process closes its files a moment before it can be waited for.
  Failure early_end() {
    for (int tries = 0; tries < 100 && !reap(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (!reap()) return invalid("it closed its output before it was listening");
    if (WIFSIGNALED(status_))
      return unavailable("signal {} ended it before it was listening", WTERMSIG(status_));
    return invalid("it exited with status {} before it was listening", WEXITSTATUS(status_));
  }

  Descriptor control_socket_;
  pid_t id_;  // 0 once it is reaped.
  int status_ = 0;
};

class SpawnedWorkers final : public LocalWorkers {
 public:
  SpawnedWorkers(std::vector<std::string> command, const Log& log)
      : command_(std::move(command)), log_(log) {}

  // All die at once, and are then waited for.
  ~SpawnedWorkers() override {
    if (supervisor_.joinable()) {
      eventfd_write(stop_.number(), 1);
      supervisor_.join();
    }
    for (Slot& slot : slots_) {
      if (slot.process) slot.process->kill();
    }
  }

  Status start(int count) {
    if (!stop_) return system_failure();
    for (int index = 0; index < count; ++index) {
      Slot& slot = slots_.emplace_back();
      CUELIGHT_ASSIGN(slot.listener, listen_on(HostAndPort{"127.0.0.1", 0}));
      close_in_forked_children(slot.listener.sockets.front().number());
      CUELIGHT_TRY(spawn(slot));
    }
    const StartClock::time_point deadline = StartClock::now() + kWorkerStartLimit;
    for (Slot& slot : slots_) CUELIGHT_TRY(slot.process->await_listening(deadline, stop_));
    supervisor_ = std::thread([this] { supervise(); });
    return {};
  }

  std::vector<std::string> addresses() const override {
    std::vector<std::string> addresses;
    addresses.reserve(slots_.size());
    for (const Slot& slot : slots_) addresses.push_back(to_string(slot.listener.address));
    return addresses;
  }

 private:
  struct Slot {
    ListeningSockets listener;  // It outlives each process, so no other program can take the port.
    std::unique_ptr<WorkerProcess> process;
    StartClock::time_point next_start;
    bool has_failed_to_start = false;
  };

  Status spawn(Slot& slot) const {
    slot.next_start = StartClock::now() + kLeastTimeBetweenStarts;
    std::array<int, 2> ends = {};
    {
      // A forked child's copy of an end would hide this process's death from the worker, or the worker's.
      const ForkGuard guard;
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return system_failure();
      for (const int end : ends) close_in_forked_children(end);
    }
    const Descriptor childs_end(ends[1]);
    std::vector<std::string> words = command_;
    words.push_back("--listen=" + to_string(slot.listener.address));
    const Result<pid_t> id =
        spawn_on(childs_end.number(), slot.listener.sockets.front().number(), std::move(words));
    slot.process = std::make_unique<WorkerProcess>(ends[0], id.value_or(0));
    CUELIGHT_TRY(id);
    return {};
  }

  void supervise() {
    pthread_setname_np(pthread_self(), "cuelight.local");
    while (await_ends()) {
      for (Slot& slot : slots_) {
        if (!slot.process && slot.next_start <= StartClock::now()) restart(slot);
      }
    }
  }

  // Returns when a process has ended or a start is due; with false, when this object ends.
  bool await_ends() {
    std::vector<pollfd> wanted;
    wanted.reserve(slots_.size() + 1);
    for (const Slot& slot : slots_)
      wanted.push_back({slot.process ? slot.process->control_socket() : -1, POLLRDHUP, 0});
    wanted.push_back({stop_.number(), POLLIN, 0});
    const bool are_all_up =
        std::ranges::all_of(slots_, [](const Slot& slot) { return slot.process != nullptr; });
    poll(wanted.data(), wanted.size(), are_all_up ? -1 : static_cast<int>(kLeastTimeBetweenStarts.count()));
    if (wanted.back().revents != 0) return false;
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (wanted[index].revents == 0) continue;
      slots_[index].process.reset();
      log_.write(LogLevel::kWarning, "local worker {} has ended, and is started again",
                 to_string(slots_[index].listener.address));
    }
    return true;
  }

  void restart(Slot& slot) {
    Status status = spawn(slot);
    if (status) status = slot.process->await_listening(StartClock::now() + kWorkerStartLimit, stop_);
    const bool is_logged = std::exchange(slot.has_failed_to_start, !status);
    if (status) return;
    slot.process.reset();
    slot.next_start = StartClock::now() + kPauseAfterFailedStart;
    if (!is_logged && status.error().kind != ErrorKind::kCancelled) {
      log_.write(LogLevel::kWarning, "cannot start local worker {} again, and will keep trying: {}",
                 to_string(slot.listener.address), status.error().message);
    }
  }

  const std::vector<std::string> command_;
  const Log& log_;
  const Descriptor stop_{eventfd(0, EFD_CLOEXEC)};
  std::deque<Slot> slots_;
  std::thread supervisor_;
};

Result<std::unique_ptr<LocalWorkers>> LocalWorkers::start(const RuntimeOptions& options, int threads_each,
                                                          const std::filesystem::path& keys, const Log& log) {
  const std::vector<std::string> command = worker_command(options, threads_each, keys);
  auto workers = std::make_unique<SpawnedWorkers>(command, log);
  if (const Status started = workers->start(options.cluster.local_workers); !started)
    return within(fmt::format("cannot start '{}' as a local worker", command[0]), started.error());
  return workers;
}

}  // namespace cuelight
