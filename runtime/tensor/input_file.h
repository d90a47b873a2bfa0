#pragma once

#include <filesystem>
#include <limits>

#include "cuelight/runtime/support/descriptor.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// A copy of a file's bytes, which no later write to that file reaches.
struct Snapshot {
  Tensor bytes;                               // Of uint8.
  std::shared_ptr<const MappedFile> mapping;  // Null if they are in memory.
};

// A regular file that is open for reading. It is never mapped: whoever wrote into it could then change bytes
// that have been checked, or end this process by truncating it. Only open()'s errors name the path.
class InputFile {
 public:
  static Result<std::shared_ptr<const InputFile>> open(const std::filesystem::path& path);

  InputFile(int descriptor, uint64_t size, timespec modified)
      : file_(descriptor), size_(size), modified_(modified) {}

  const Descriptor& descriptor() const { return file_; }
  // When it was opened.
  uint64_t size() const { return size_; }
  // Fails if it has been written to since.
  Status expect_unchanged() const;

  // These fail if the file no longer has all of the range.
  Status read_into(uint64_t offset, std::span<std::byte> bytes) const;
  Result<Tensor> read(uint64_t offset, uint64_t size) const;
  // For weights: a large range goes to a temporary file, if one can be written.
  Result<Snapshot> snapshot(uint64_t offset, uint64_t size) const;
  // Of all of it, as it was when it was opened.
  Result<Snapshot> snapshot() const;

 private:
  Descriptor file_;
  uint64_t size_;
  timespec modified_;
};

// A file's first `most` bytes, as uint8. Errors name the path.
Result<Tensor> read_file(const std::filesystem::path& path,
                         uint64_t most = std::numeric_limits<uint64_t>::max());

// Tensor::copy_of, with every bool made 0 or 1: any other is undefined behaviour in a kernel.
Result<Tensor> tensor_from_bytes(TensorType type, std::span<const std::byte> bytes);

}  // namespace cuelight
