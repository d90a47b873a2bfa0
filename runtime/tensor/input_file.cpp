#include "cuelight/runtime/tensor/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

Failure changed_meanwhile() { return unavailable("the file has changed since it was opened"); }

Result<std::shared_ptr<const InputFile>> open_regular(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat facts {};
  if (!file || ::fstat(file.number(), &facts) != 0) return system_failure();
  CUELIGHT_TRY(expect_regular(facts.st_mode));
  return std::make_shared<const InputFile>(file.release(), facts.st_size, facts.st_mtim);
}

}  // namespace

Result<std::shared_ptr<const InputFile>> InputFile::open(const std::filesystem::path& path) {
  return naming_file("read", path, open_regular(path));
}

Status InputFile::expect_unchanged() const {
  struct stat facts {};
  if (::fstat(file_.number(), &facts) != 0) return system_failure();
  const bool is_same = static_cast<uint64_t>(facts.st_size) == size_ &&
                       facts.st_mtim.tv_sec == modified_.tv_sec && facts.st_mtim.tv_nsec == modified_.tv_nsec;
  return is_same ? Status() : changed_meanwhile();
}

Status InputFile::read_into(uint64_t offset, std::span<std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    CUELIGHT_TRY(check_stop());
    const ssize_t count =
        ::pread(file_.number(), bytes.data() + done, std::min(bytes.size() - done, kBytesPerStopCheck),
                static_cast<off_t>(offset + done));
    if (count == 0) return changed_meanwhile();
    if (count > 0) {
      done += count;
    } else if (errno != EINTR) {
      return system_failure();
    }
  }
  return {};
}

Result<Tensor> InputFile::read(uint64_t offset, uint64_t size) const {
  CUELIGHT_ASSIGN(Tensor bytes, Tensor::allocate({DType::kUint8, {static_cast<int64_t>(size)}}));
  CUELIGHT_TRY(read_into(offset, {bytes.mutable_data(), size}));
  return bytes;
}

Result<Snapshot> InputFile::snapshot(uint64_t offset, uint64_t size) const {
  if (size >= kLeastSpilledBytes) {
    if (const auto copy = MappedFile::spill(file_, offset, size))
      return Snapshot{{{DType::kUint8, {static_cast<int64_t>(size)}}, (*copy)->bytes().data(), *copy}, *copy};
  }
  CUELIGHT_ASSIGN(Tensor bytes, read(offset, size));
  return Snapshot{std::move(bytes)};
}

Result<Snapshot> InputFile::snapshot() const {
  CUELIGHT_ASSIGN(Snapshot whole, snapshot(0, size_));
  CUELIGHT_TRY(expect_unchanged());
  return whole;
}

Result<Tensor> read_file(const std::filesystem::path& path, uint64_t most) {
  CUELIGHT_ASSIGN(const auto file, InputFile::open(path));
  return naming_file("read", path, file->read(0, std::min(file->size(), most)));
}

Result<Tensor> tensor_from_bytes(TensorType type, std::span<const std::byte> bytes) {
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::copy_of(std::move(type), bytes));
  if (tensor.dtype() == DType::kBool) {
    for (uint8_t& value : tensor.mutable_values<uint8_t>()) value = value != 0;
  }
  return tensor;
}

}  // namespace cuelight
