#include "cuelight/runtime/onnx/import.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/onnx/apply_overrides.h"
#include "cuelight/runtime/onnx/graph_reader.h"
#include "cuelight/runtime/onnx/tensor_proto.h"
#include "cuelight/runtime/ops/check.h"
#include "cuelight/runtime/ops/ml/string_labels.h"
#include "cuelight/runtime/ops/random/random.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// A subgraph is three messages deep. Twice our own limit, so that what is past that is refused by name.
constexpr int kDeepestMessage = 2 * 3 * kMaxNesting;

// Enough to tell what a file is that is no model.
constexpr size_t kModelStartBytes = 64;
constexpr int kReadBlockBytes = 256 << 10;  // Stays in the cache, and makes few calls.

Status check_model_start(std::span<const std::byte> start, uint64_t size) {
  CUELIGHT_TRY(expect_content(start));
  if (as_text(start).starts_with("PK\x03\x04")) {
    return invalid("not an ONNX model but a zip archive, such as a PyTorch checkpoint; unpack or export it");
  }
  // A FlatBuffer begins with an offset, and then the identifier of its schema.
  if (start.size() >= 8 && as_text(start).substr(4, 4) == "ORTM") {
    return invalid(
        "not an ONNX model but an .ort file, ONNX Runtime's own format; use the .onnx file that it was "
        "converted from");
  }
  if (size > kMaxProtobufBytes) {
    return invalid(
        "not an ONNX model: it is past protobuf's limit of 2 GiB; larger weights must be external data");
  }
  return {};
}

// It ends early once the load is stopped.
class StoppableStream final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit StoppableStream(ZeroCopyInputStream& blocks) : blocks_(blocks) {}

  bool Next(const void** data, int* size) override { return check_stop() && blocks_.Next(data, size); }
  void BackUp(int count) override { blocks_.BackUp(count); }
  bool Skip(int count) override { return blocks_.Skip(count); }
  int64_t ByteCount() const override { return blocks_.ByteCount(); }

 private:
  ZeroCopyInputStream& blocks_;
};

Status parse_model(google::protobuf::io::ZeroCopyInputStream& blocks, uint64_t size,
                   onnx::ModelProto& model) {
  // Only a test: its weights count once the graph has them.
  if (const Status fits = MemoryCharge().cover(size); !fits) return within("reading the model", fits.error());
  StoppableStream stoppable(blocks);
  google::protobuf::io::CodedInputStream stream(&stoppable);
  stream.SetRecursionLimit(kDeepestMessage);
  const bool parsed = model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
  CUELIGHT_TRY(check_stop());
  // Writers put ir_version first, so even a failed parse has read it.
  if (model.ir_version() <= 0) return invalid("not an ONNX model");
  if (!parsed) return invalid("the file is truncated or corrupt, or not an ONNX model");
  if (!model.has_graph() || model.opset_import().empty()) {
    return invalid("the file is truncated, or not an ONNX model: it has no {}",
                   model.has_graph() ? "opset" : "graph");
  }
  return {};
}

std::map<std::string, std::string> read_metadata(const onnx::ModelProto& model) {
  std::string opsets;
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    opsets += fmt::format("{}{}:{}", opsets.empty() ? "" : ",",
                          opset.domain().empty() ? "ai.onnx" : opset.domain(), opset.version());
  }
  const std::map<std::string, std::string> fields = {
      {"ir_version", std::to_string(model.ir_version())},
      {"opset_import", opsets},
      {"producer_name", model.producer_name()},
      {"producer_version", model.producer_version()},
      {"domain", model.domain()},
      {"model_version", model.has_model_version() ? std::to_string(model.model_version()) : ""},
      {"doc_string", model.doc_string()},
      {"graph_doc_string", model.graph().doc_string()}};
  std::map<std::string, std::string> metadata;
  for (const onnx::StringStringEntryProto& entry : model.metadata_props())
    metadata[entry.key()] = entry.value();
  for (const auto& [name, value] : fields) {
    if (metadata.contains(name)) {
      metadata["cuelight.field." + name] = value;
    } else if (!value.empty()) {
      metadata[name] = value;
    }
  }
  return metadata;
}

Status parse_model(std::span<const std::byte> bytes, onnx::ModelProto& model) {
  CUELIGHT_TRY(check_model_start(bytes, bytes.size()));
  google::protobuf::io::ArrayInputStream blocks(bytes.data(), static_cast<int>(bytes.size()),
                                                kBytesPerStopCheck);
  return parse_model(blocks, bytes.size(), model);
}

Status parse_model(const InputFile& file, onnx::ModelProto& model) {
  CUELIGHT_ASSIGN(const Tensor start, file.read(0, std::min<uint64_t>(file.size(), kModelStartBytes)));
  CUELIGHT_TRY(check_model_start(start.bytes(), file.size()));
  google::protobuf::io::FileInputStream blocks(file.descriptor().number(), kReadBlockBytes);
  Status parsed = parse_model(blocks, file.size(), model);
  if (blocks.GetErrno() != 0) return system_failure(blocks.GetErrno());
  CUELIGHT_TRY(file.expect_unchanged());
  return parsed;
}

Result<Graph> checked_graph(onnx::ModelProto& model, const std::filesystem::path& path,
                            const SuppliedFiles& supplied, MappedFiles* mapped,
                            const OperatorRegistry& custom) {
  // Operators come first: the types and attributes that cannot be read mostly belong to unsupported ones.
  CUELIGHT_ASSIGN(OperatorSets operators, OperatorSets::of(model, custom));
  ExternalData external(path, supplied);
  CUELIGHT_ASSIGN(Graph graph, read_graph(model, operators, external));
  graph.data_files = external.paths();
  if (mapped) *mapped = external.mapped();
  graph.metadata = read_metadata(model);
  CUELIGHT_TRY(sort_nodes(graph));
  CUELIGHT_TRY(check_stop());
  CUELIGHT_TRY(check_graph(graph));
  CUELIGHT_TRY(add_random_keys(graph));
  split_string_labels(graph);
  return graph;
}

template <class Source>
Result<Graph> import_from(const Source& source, const std::filesystem::path& path,
                          const SuppliedFiles& supplied, MappedFiles* mapped, const OperatorRegistry& custom,
                          const ModelOverrides& overrides) try {
  onnx::ModelProto model;
  CUELIGHT_TRY(caused_by(ErrorCause::kModelFormat, parse_model(source, model)));
  CUELIGHT_TRY(apply_overrides(*model.mutable_graph(), overrides));
  return caused_by(ErrorCause::kModelGraph, checked_graph(model, path, supplied, mapped, custom));
} catch (const std::bad_alloc&) {
  return unavailable("out of memory while reading the model");
}

}  // namespace

Result<Graph> import_onnx(std::span<const std::byte> bytes, const std::filesystem::path& path,
                          const SuppliedFiles& supplied, MappedFiles* mapped, const OperatorRegistry& custom,
                          const ModelOverrides& overrides) {
  return import_from(bytes, path, supplied, mapped, custom, overrides);
}

Result<Graph> import_onnx(const InputFile& file, const std::filesystem::path& path,
                          const SuppliedFiles& supplied, MappedFiles* mapped, const OperatorRegistry& custom,
                          const ModelOverrides& overrides) {
  return import_from(file, path, supplied, mapped, custom, overrides);
}

}  // namespace cuelight
