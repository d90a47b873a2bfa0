#include "cuelight/actors/cluster/local_workers.h"

#include <dlfcn.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <deque>
#include <thread>

#include "cuelight/runtime/tensor/descriptor.h"

namespace cuelight {
namespace {

using StartClock = std::chrono::steady_clock;

// Hundreds may start at once on a few cores. One alone takes milliseconds.
constexpr std::chrono::seconds kWorkerStartLimit{60};
constexpr size_t kLongestFirstLine = 16384;  // A reason may hold a few paths.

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
  if (!cluster.program.empty()) return cluster.program;
  std::error_code unknown;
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
      "--listen=127.0.0.1:0",
      fmt::format("--threads={}", threads),
      fmt::format("--device={}", options.device),
      fmt::format("--keys={}", keys.string()),
      fmt::format("--log-level={}", kLevelNames[static_cast<size_t>(options.log_level)])};
  if (options.memory_cap > 0) words.push_back(fmt::format("--memory-cap={}", options.memory_cap));
  return words;
}

// The child's standard input and output are `tether`. It shares only standard error with this process, and
// has a process group of its own, so that Ctrl-C reaches the parent alone, which may have runs to finish.
Result<pid_t> spawn_on(int tether, std::vector<std::string> words) {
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
  int code = posix_spawn_file_actions_adddup2(&actions, tether, STDIN_FILENO);
  if (code == 0) code = posix_spawn_file_actions_adddup2(&actions, tether, STDOUT_FILENO);
  if (code == 0) code = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  if (code == 0) code = posix_spawnp(&child, pointers[0], &actions, &attributes, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (code != 0) return system_failure(code);
  return child;
}

}  // namespace

// One worker. It ends by itself when the tether closes, which the kernel sees to however this process ends.
class WorkerProcess {
 public:
  WorkerProcess(int tether, pid_t id) : tether_(tether), id_(id) {}
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() {
    kill();
    while (id_ != 0 && waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  // It has nothing to save, and this ends a stopped one too.
  void kill() {
    if (!reap()) ::kill(id_, SIGKILL);
  }

  Result<std::string> address(StartClock::time_point deadline) {
    std::string line;
    for (char next = 0; line.size() < kLongestFirstLine;) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - StartClock::now());
      pollfd wanted = {.fd = tether_.number(), .events = POLLIN, .revents = 0};
      const int ready = poll(&wanted, 1, static_cast<int>(std::max<int64_t>(left.count(), 0)));
      if (ready == 0) return unavailable("it was not listening after {} s", kWorkerStartLimit.count());
      const ssize_t count = ready < 0 ? -1 : read(tether_.number(), &next, 1);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return early_end();
      if (next == '\n') break;
      line += next;
    }
    if (line.starts_with(kListeningOn)) return line.substr(kListeningOn.size());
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

  Descriptor tether_;
  pid_t id_;  // 0 once it is reaped.
  int status_ = 0;
};

class SpawnedWorkers final : public LocalWorkers {
 public:
  // All die at once, and are then waited for.
  ~SpawnedWorkers() override {
    for (WorkerProcess& process : processes_) process.kill();
  }

  Status start(const std::vector<std::string>& command, int count) {
    for (int index = 0; index < count; ++index) {
      std::array<int, 2> ends = {};
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return system_failure();
      const Descriptor childs_end(ends[1]);
      const Result<pid_t> id = spawn_on(childs_end.number(), command);
      processes_.emplace_back(ends[0], id.value_or(0));
      CUELIGHT_TRY(id);
    }
    const StartClock::time_point deadline = StartClock::now() + kWorkerStartLimit;
    for (WorkerProcess& process : processes_) {
      CUELIGHT_ASSIGN(addresses_.emplace_back(), process.address(deadline));
    }
    return {};
  }

  std::vector<std::string> addresses() const override { return addresses_; }

 private:
  std::deque<WorkerProcess> processes_;
  std::vector<std::string> addresses_;
};

Result<std::unique_ptr<LocalWorkers>> LocalWorkers::start(const RuntimeOptions& options, int threads_each,
                                                          const std::filesystem::path& keys) {
  const std::vector<std::string> command = worker_command(options, threads_each, keys);
  auto workers = std::make_unique<SpawnedWorkers>();
  if (const Status started = workers->start(command, options.cluster.local_workers); !started)
    return within(fmt::format("cannot start '{}' as a local worker", command[0]), started.error());
  return workers;
}

}  // namespace cuelight
