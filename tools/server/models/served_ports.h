#pragma once

#include <filesystem>

#include "cuelight/runtime/graph/port.h"
#include "inference.pb.h"
#include "server/protocol/request.h"

namespace cuelight::server {

// A model's inputs and outputs as its clients see them: its own, as its configuration narrows and reshapes
// them.
class ServedPorts {
 public:
  // It completes `config`. Label files are in `folder`. Outputs that the protocol cannot carry are left out.
  static Result<ServedPorts> create(std::span<const Port> inputs, std::span<const Port> outputs,
                                    const std::filesystem::path& folder, inference::ModelConfig& config);

  const std::vector<std::string>& left_out() const { return left_out_; }
  void describe(inference::ModelMetadata& metadata) const;
  // Checks the request's tensors and the names that it asks for, and gives its inputs the model's shapes.
  Status adapt(InferRequest& request) const;
  // From all the model's outputs.
  Result<std::vector<InferResponse::Output>> select(std::span<const Tensor> outputs,
                                                    std::span<const WantedOutput> wanted,
                                                    bool are_binary) const;

 private:
  struct Served {
    std::string name;
    size_t index = 0;  // Among the model's.
    DType dtype = DType::kFloat32;
    std::optional<Shape> shape;      // With -1 for any size. Empty if even the rank is open.
    std::optional<Shape> own_shape;  // The model's, if the configuration reshapes it.
    bool is_optional = false;
    std::vector<std::string> labels;
  };

  template <class Config>
  Result<Served> configured(const Config& given, std::span<const Port> ports) const;
  static Result<const Served*> find(std::span<const Served> ports, std::string_view role,
                                    std::string_view name);
  Result<Tensor> adapted(const Served& port, const Tensor& input) const;
  void complete(inference::ModelConfig& config) const;

  std::vector<Served> inputs_;
  std::vector<Served> outputs_;
  std::vector<std::string> left_out_;
  int64_t most_rows_ = 0;  // The configuration's max_batch_size.
  bool has_rows_ = false;  // Whether the first axis is the batch, as clients are told.
};

}  // namespace cuelight::server
