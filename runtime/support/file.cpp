#include "cuelight/runtime/support/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <tuple>

#include "cuelight/runtime/support/descriptor.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

namespace fs = std::filesystem;
using Pieces = std::span<const std::span<const std::byte>>;

constexpr int kMostLinks = 40;  // As many as Linux follows.
constexpr mode_t kPrivateMode = S_IRUSR | S_IWUSR;

Result<std::shared_ptr<const MappedFile>> map(const Descriptor& file) {
  struct stat facts {};
  if (::fstat(file.number(), &facts) != 0) return system_failure();
  const auto size = static_cast<size_t>(facts.st_size);
  void* address = size ? ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0) : nullptr;
  if (address == MAP_FAILED) return system_failure();
  return std::make_shared<const MappedFile>(std::span(static_cast<const std::byte*>(address), size));
}

Status write_all(const Descriptor& file, Pieces pieces) {
  if (!file) return system_failure();
  for (std::span<const std::byte> rest : pieces) {
    while (!rest.empty()) {
      CUELIGHT_TRY(check_stop());
      const ssize_t written = ::write(file.number(), rest.data(), std::min(rest.size(), kBytesPerStopCheck));
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) return system_failure(written < 0 ? errno : ENOSPC);
      rest = rest.subspan(written);
    }
  }
  return {};
}

// copy_file_range shares blocks where the file system can, but does not go from one file system to another.
Status copy_range(const Descriptor& source, off_t offset, uint64_t size, const Descriptor& target) {
  const off_t end = offset + static_cast<off_t>(size);
  const auto next_bytes = [&] { return std::min<size_t>(end - offset, kBytesPerStopCheck); };
  while (offset < end) {
    CUELIGHT_TRY(check_stop());
    if (::copy_file_range(source.number(), &offset, target.number(), nullptr, next_bytes(), 0) <= 0) break;
  }
  while (offset < end) {
    CUELIGHT_TRY(check_stop());
    const ssize_t count = ::sendfile(target.number(), source.number(), &offset, next_bytes());
    if (count == 0) return unavailable("the file has been truncated");
    if (count < 0 && errno != EINTR) return system_failure();
  }
  return {};
}

// Weights in a tmpfs, as /tmp is in Debian 13, would take the memory that spilling is meant to save.
fs::path temporary_folder() {
  if (const char* chosen = std::getenv("TMPDIR"); chosen && *chosen) return chosen;
  struct statfs facts {};
  const bool is_memory = ::statfs("/tmp", &facts) == 0 && facts.f_type == TMPFS_MAGIC;
  return is_memory && ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

template <class Fill>
Result<std::shared_ptr<const MappedFile>> spill_by(Fill fill) {
  const fs::path folder = temporary_folder();
  std::string name = folder / "cuelight-XXXXXX";
  const Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  const Status filled = !file || ::unlink(name.c_str()) != 0 ? system_failure() : fill(file);
  auto mapped = filled.and_then([&] { return map(file); });
  if (mapped) return mapped;
  return file_failure("write a temporary file in", folder,
                      {ErrorKind::kUnavailable, mapped.error().message + "; set TMPDIR to another folder"});
}

// Unlike fs::canonical, this also finds where a link to a file that is yet to be made leads.
Result<fs::path> follow_links(fs::path path) {
  for (int count = 0; count <= kMostLinks; ++count) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  return system_failure(ELOOP);
}

enum class WriteMode : uint8_t { kReplace, kCreate };

// Network file systems may tell of a full disk only when a descriptor is closed.
Status check_close(const Descriptor& file) {
  const int copy = ::fcntl(file.number(), F_DUPFD_CLOEXEC, 0);
  return copy >= 0 && ::close(copy) == 0 ? Status() : system_failure();
}

Status give_name(int folder, const char* temporary, const char* name, WriteMode mode) {
  if (mode == WriteMode::kReplace)
    return ::renameat(folder, temporary, folder, name) == 0 ? Status() : system_failure();
  if (::renameat2(folder, temporary, folder, name, RENAME_NOREPLACE) == 0) return {};
  // Some file systems lack that flag. A link never replaces a file either.
  if ((errno != EINVAL && errno != ENOSYS) || ::linkat(folder, temporary, folder, name, 0) != 0)
    return system_failure();
  ::unlinkat(folder, temporary, 0);
  return {};
}

Status fill(const Descriptor& file, Pieces pieces, WriteMode mode, const struct stat* replaced) {
  if (replaced) {
    // Only some users may give a file away, and some file systems have no modes.
    std::ignore = ::fchown(file.number(), replaced->st_uid, replaced->st_gid);
    std::ignore = ::fchmod(file.number(), replaced->st_mode & ACCESSPERMS);
  }
  CUELIGHT_TRY(write_all(file, pieces));
  if (mode == WriteMode::kCreate) return check_close(file);
  return ::fsync(file.number()) == 0 ? Status() : system_failure();
}

Status put_in_place(const fs::path& path, Pieces pieces, WriteMode mode, const struct stat* replaced) {
  const fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
  const fs::path name = path.filename();
  const Descriptor folder(::open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return errno == ENOENT ? invalid("its folder does not exist") : system_failure();

  // The name is not made from the target's, which may have no room to grow.
  for (int attempt = 0;; ++attempt) {
    const std::string temporary = fmt::format(".cuelight-{}-{}.tmp", ::getpid(), attempt);
    const Descriptor file(
        ::openat(folder.number(), temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kPrivateMode));
    if (!file && errno == EEXIST) continue;
    if (!file) return system_failure();
    Status status = fill(file, pieces, mode, replaced);
    if (status) status = give_name(folder.number(), temporary.c_str(), name.c_str(), mode);
    if (!status) ::unlinkat(folder.number(), temporary.c_str(), 0);
    return status;
  }
}

Status write_to(const fs::path& path, Pieces pieces) {
  struct stat facts {};
  const bool exists = ::stat(path.c_str(), &facts) == 0;
  if (!exists && errno != ENOENT) return system_failure();
  if (exists) {
    // Such as /dev/null: there is nothing to keep, and the device must stay.
    if (S_ISCHR(facts.st_mode))
      return write_all(Descriptor(::open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC)), pieces);
    CUELIGHT_TRY(expect_regular(facts.st_mode));
    // Renaming would get round a read-only mode.
    if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) return system_failure();
  }
  CUELIGHT_ASSIGN(const fs::path target, follow_links(path));
  return put_in_place(target, pieces, WriteMode::kReplace, exists ? &facts : nullptr);
}

Status append_or_undo(const fs::path& path, std::span<const std::byte> bytes) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, kPrivateMode));
  struct stat before {};
  if (!file || ::fstat(file.number(), &before) != 0) return system_failure();
  Status status = write_all(file, {&bytes, 1});
  if (status) status = check_close(file);
  if (!status) std::ignore = ::ftruncate(file.number(), before.st_size);
  return status;
}

}  // namespace

Result<std::shared_ptr<const MappedFile>> MappedFile::spill(Pieces pieces) {
  return spill_by([&](const Descriptor& file) { return write_all(file, pieces); });
}

Result<std::shared_ptr<const MappedFile>> MappedFile::spill(const Descriptor& source, uint64_t offset,
                                                            uint64_t size) {
  return spill_by(
      [&](const Descriptor& file) { return copy_range(source, static_cast<off_t>(offset), size, file); });
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages(std::span<const std::byte> part) const {
  const auto base = reinterpret_cast<uintptr_t>(bytes_.data());
  const uintptr_t offset = reinterpret_cast<uintptr_t>(part.data()) - base;
  if (offset >= bytes_.size()) return;
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t begin = offset + -offset % page;
  const size_t end =
      offset + part.size() < bytes_.size() ? (offset + part.size()) / page * page : bytes_.size();
  if (begin < end) ::madvise(reinterpret_cast<void*>(base + begin), end - begin, MADV_DONTNEED);
}

Status write_file(const fs::path& path, Pieces pieces) {
  return naming_file("write", path, write_to(path, pieces));
}

Status create_file(const fs::path& path, Pieces pieces) {
  return naming_file("write", path, put_in_place(path, pieces, WriteMode::kCreate, nullptr));
}

Status append_whole(const fs::path& path, std::span<const std::byte> bytes) {
  return naming_file("write", path, append_or_undo(path, bytes));
}

}  // namespace cuelight
