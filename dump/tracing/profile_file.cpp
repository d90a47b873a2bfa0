#include "cuelight/dump/tracing/profile_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tuple>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {

ProfileFile::~ProfileFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

Status ProfileFile::begin(const std::filesystem::path& path, std::string_view known_start) {
  // A link is written through, and the working folder may change before finish().
  std::error_code error;
  target_ = std::filesystem::absolute(path, error);
  if (!error) target_ = std::filesystem::weakly_canonical(target_, error);
  if (error) return invalid("{}", error.message());
  known_start_ = known_start;
  CUELIGHT_TRY(check_target());

  for (int attempt = 0;; ++attempt) {
    auto name = target_.parent_path() / fmt::format(".cuelight-profile-{}-{}.tmp", ::getpid(), attempt);
    const int descriptor = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (descriptor >= 0) {
      file_.emplace(descriptor);
      temporary_ = std::move(name);
      return {};
    }
    if (errno != EEXIST) return errno == ENOENT ? invalid("its folder does not exist") : system_failure();
  }
}

Status ProfileFile::append(std::string_view text) {
  if (!file_) return failure(ErrorKind::kInternal, "it is not open");
  CUELIGHT_TRY(file_->write_at(size_, std::as_bytes(std::span(text))));
  size_ += text.size();
  return {};
}

Status ProfileFile::finish() {
  if (!file_) return failure(ErrorKind::kInternal, "it is not open");
  CUELIGHT_TRY(check_target());  // Something else may have come there meanwhile.
  // Some file systems have no modes.
  if (struct stat old{}; ::stat(target_.c_str(), &old) == 0)
    std::ignore = ::fchmod(file_->number(), old.st_mode & ACCESSPERMS);
  if (::fsync(file_->number()) != 0 || ::rename(temporary_.c_str(), target_.c_str()) != 0)
    return system_failure();
  temporary_.clear();
  return {};
}

Status ProfileFile::check_target() const {
  struct stat facts {};
  if (::lstat(target_.c_str(), &facts) != 0) return errno == ENOENT ? Status() : system_failure();
  if (S_ISLNK(facts.st_mode)) return invalid("it is a link that leads to no file");
  if (!S_ISREG(facts.st_mode)) return invalid("it is not a regular file");
  // Renaming would get round a read-only mode.
  if (::faccessat(AT_FDCWD, target_.c_str(), R_OK | W_OK, AT_EACCESS) != 0) return system_failure();
  CUELIGHT_ASSIGN(const Tensor old, read_file(target_, known_start_.size()));
  const std::string_view text = as_text(old.bytes());
  if (text.empty() || text.starts_with(known_start_)) return {};
  return invalid("that would replace a file that is not a profile; choose another name");
}

}  // namespace cuelight
