#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// A TensorProto's `external_data`, as written. Empty where it is not given.
struct ExternalPlace {
  std::string_view location;
  std::string_view offset;
  std::string_view length;
};

// The bytes of data files, by the names that a model gives them.
using SuppliedFiles = std::map<std::string, Tensor>;

using MappedFiles = std::vector<std::shared_ptr<const MappedFile>>;

// The data files beside one model. Each is copied once, and the copy lasts while a tensor views it.
class ExternalData {
 public:
  // What is `supplied` goes first. With an empty `model`, it opens no file.
  explicit ExternalData(std::filesystem::path model, const SuppliedFiles& supplied = {});

  // A view of the file where the elements are aligned, and else a copy. `type` has passed check_limits.
  Result<Tensor> read(TensorType type, const ExternalPlace& place);
  std::vector<std::string> paths() const;
  const MappedFiles& mapped() const { return mapped_; }

 private:
  Result<Tensor> file_at(std::string_view location);

  std::filesystem::path model_;
  SuppliedFiles supplied_;
  std::map<std::string, Tensor> files_;
  MappedFiles mapped_;
  std::map<const std::byte*, uint64_t> bytes_read_;  // By file.
};

}  // namespace cuelight
