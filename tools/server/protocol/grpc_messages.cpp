#include "server/protocol/grpc_messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/strings.h"
#include "server/limits.h"
#include "server/protocol/tensors.h"

namespace cuelight::server {
namespace {

ParameterValue value_of(const inference::Parameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return parameter.uint64_param();
  if (parameter.has_string_param()) return parameter.string_param();
  return parameter.double_param();
}

template <class T>
const auto& field_for(const inference::Contents& contents) {
  if constexpr (std::is_same_v<T, bool>)
    return contents.bool_contents();
  else if constexpr (std::is_same_v<T, float>)
    return contents.fp32_contents();
  else if constexpr (std::is_same_v<T, double>)
    return contents.fp64_contents();
  else if constexpr (std::is_same_v<T, int64_t>)
    return contents.int64_contents();
  else if constexpr (std::is_same_v<T, uint64_t>)
    return contents.uint64_contents();
  else if constexpr (std::is_signed_v<T>)
    return contents.int_contents();
  else
    return contents.uint_contents();
}

Result<Tensor> read_contents(const TensorType& type, const inference::Contents& contents) {
  const auto check_count = [&](int64_t count) -> Status {
    if (count == type.size()) return {};
    return invalid("its contents have {} elements of {}, but shape {} has {}", count,
                   datatype_name(type.dtype), to_string(type.shape), type.size());
  };
  if (type.dtype == DType::kString) {
    CUELIGHT_TRY(check_count(contents.bytes_contents_size()));
    return string_tensor(type.shape, std::vector<std::string_view>(contents.bytes_contents().begin(),
                                                                   contents.bytes_contents().end()));
  }
  Tensor tensor;
  CUELIGHT_TRY(visit_plain_type(type.dtype, [&]<class T>(T) -> Status {
    const auto& given = field_for<T>(contents);
    CUELIGHT_TRY(check_count(given.size()));
    CUELIGHT_ASSIGN(tensor, Tensor::allocate(type));
    for (T* to = tensor.mutable_values<T>().data(); const auto value : given) {
      *to = static_cast<T>(value);
      if (sizeof(T) < sizeof value && *to != value)
        return invalid("{} is no {}", value, datatype_name(type.dtype));
      ++to;
    }
    return {};
  }));
  return tensor;
}

Result<Tensor> read_grpc_input(const inference::InferTensor& input, const std::string* raw) {
  for (const auto& [key, value] : input.parameters()) CUELIGHT_TRY(refuse_shared_memory(key));
  CUELIGHT_ASSIGN(const TensorType type,
                  read_type(input.datatype(), {input.shape().begin(), input.shape().end()}));
  if (raw && input.contents().ByteSizeLong() > 0) return invalid("it has both contents and raw contents");
  return raw ? read_raw(type, *raw) : read_contents(type, input.contents());
}

// Parsed, a field of two bytes may take a hundred, so they are counted first.
struct FieldCount {
  // The fields that nest are inputs or outputs, and then their parameters or contents.
  void add(google::protobuf::io::CodedInputStream& stream, int depth) {
    using Format = google::protobuf::internal::WireFormatLite;
    constexpr int kFirstNested = inference::ModelInferRequest::kInputsFieldNumber;
    for (uint32_t tag = 0; fields <= kMostGrpcFields && (tag = stream.ReadTag()) != 0; ++fields) {
      top_fields += depth == 0;
      const int number = Format::GetTagFieldNumber(tag);
      const bool nests = depth < 2 && (number == kFirstNested || (depth == 0 && number == kFirstNested + 1));
      if (!nests || Format::GetTagWireType(tag) != Format::WIRETYPE_LENGTH_DELIMITED) {
        if (!Format::SkipField(&stream, tag)) return;
        continue;
      }
      const auto limit = stream.ReadLengthAndPushLimit();
      if (depth == 1) contents_bytes += std::max(stream.BytesUntilLimit(), 0);
      add(stream, depth + 1);
      stream.PopLimit(limit);
    }
  }

  size_t top_fields = 0;
  size_t fields = 0;
  size_t contents_bytes = 0;
};

}  // namespace

Status parse_grpc_request(std::string_view bytes, inference::ModelInferRequest& request,
                          ByteBudget::Charge& charge) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  FieldCount count;
  count.add(stream, 0);
  if (count.top_fields > 4 * kMostTensorsInARequest)
    return invalid("it has more than {} inputs or outputs", kMostTensorsInARequest);
  if (count.fields > kMostGrpcFields)
    return invalid("it has more than {} fields; send so many strings as raw contents", kMostGrpcFields);
  // A byte of contents may be a whole int64.
  if (count.contents_bytes > 0) CUELIGHT_TRY(charge.grow(sizeof(int64_t) * count.contents_bytes));
  if (!request.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return invalid("the message is not a ModelInferRequest");
  return {};
}

Result<InferRequest> read_grpc_request(const inference::ModelInferRequest& in, ByteBudget::Charge& charge) {
  InferRequest request{.model = in.model_name(), .version = in.model_version(), .id = in.id()};
  for (const auto& [key, value] : in.parameters()) CUELIGHT_TRY(request.set_parameter(key, value_of(value)));
  const auto& raw = in.raw_input_contents();
  if (!raw.empty() && raw.size() != in.inputs_size())
    return invalid("it has raw contents for {} inputs, and {} inputs", raw.size(), in.inputs_size());
  for (int index = 0; index < in.inputs_size(); ++index) {
    const std::string& name = in.inputs(index).name();
    Result<Tensor> tensor = read_grpc_input(in.inputs(index), raw.empty() ? nullptr : &raw[index]);
    if (!tensor) return within(fmt::format("input '{}'", printable(name)), tensor.error());
    CUELIGHT_TRY(charge.grow(tensor->bytes().size()));
    request.inputs.push_back({name, std::move(*tensor)});
  }
  for (const auto& output : in.outputs()) {
    WantedOutput& wanted = request.outputs.emplace_back(WantedOutput{output.name()});
    for (const auto& [key, value] : output.parameters())
      CUELIGHT_TRY(wanted.set_parameter(key, value_of(value)));
  }
  return request;
}

void write_grpc_response(const InferResponse& response, inference::ModelInferResponse& out) {
  out.set_model_name(response.model);
  out.set_model_version(response.version);
  out.set_id(response.id);
  for (const InferResponse::Output& output : response.outputs) {
    inference::InferTensor& described = *out.add_outputs();
    described.set_name(output.name);
    described.set_datatype(std::string(datatype_name(output.tensor.dtype())));
    described.mutable_shape()->Add(output.tensor.shape().begin(), output.tensor.shape().end());
    append_raw(output.tensor, *out.add_raw_output_contents());
  }
}

}  // namespace cuelight::server
