#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "cuelight/messages/result.h"

namespace cuelight {

class Descriptor;

// Smaller weights are not worth a file, and such models then load where nothing can be written.
constexpr size_t kLeastSpilledBytes = size_t{8} << 20;

// A file with no name in the temporary folder, so nobody else writes to it. It is paged in on demand.
class MappedFile {
 public:
  // It holds `pieces` end to end.
  static Result<std::shared_ptr<const MappedFile>> spill(std::span<const std::span<const std::byte>> pieces);
  // It holds a copy of that range of `source`.
  static Result<std::shared_ptr<const MappedFile>> spill(const Descriptor& source, uint64_t offset,
                                                         uint64_t size);

  explicit MappedFile(std::span<const std::byte> mapping) : bytes_(mapping) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  // Takes the pages out of this process's memory; they come back when read.
  void release_pages() const { release_pages(bytes_); }
  // Only those that lie wholly in `part`, if it is a part of this file.
  void release_pages(std::span<const std::byte> part) const;

 private:
  std::span<const std::byte> bytes_;
};

// These are for weights and tensors, so only its owner can read a file that they create.

// Writes `pieces` end to end. The file at `path` is replaced whole or left as it was, and keeps its mode.
// Errors name the path.
Status write_file(const std::filesystem::path& path, std::span<const std::span<const std::byte>> pieces);
// Likewise, but refuses a path that exists, and does not wait for the disk: a power cut may cost the file.
Status create_file(const std::filesystem::path& path, std::span<const std::span<const std::byte>> pieces);
// Adds all of `bytes` or none, to a file that has no other writer. Creates the file if need be.
Status append_whole(const std::filesystem::path& path, std::span<const std::byte> bytes);

}  // namespace cuelight
