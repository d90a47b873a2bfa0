#include "server/protocol/json_request.h"

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>

#include "cuelight/runtime/support/printable.h"
#include "server/limits.h"
#include "server/protocol/json_data.h"
#include "server/protocol/tensors.h"

namespace cuelight::server {
namespace {

using JsonValue = rapidjson::Value;

std::string_view text_of(const JsonValue& value) { return {value.GetString(), value.GetStringLength()}; }

// Builds a document without the lists of tensors' data, whose types may come after them. In the place of each
// it puts a list of two numbers: where its text begins and ends. NOLINTBEGIN(readability-identifier-naming):
// RapidJSON names these.
class OutlineBuilder {
 public:
  OutlineBuilder(rapidjson::Document& document, const rapidjson::MemoryStream& stream)
      : document_(document), stream_(stream) {}

  bool Null() { return is_skipped() || (count() && document_.Null()); }
  bool Bool(bool value) { return is_skipped() || (count() && document_.Bool(value)); }
  bool Int(int value) { return Int64(value); }
  bool Uint(unsigned value) { return Uint64(value); }
  bool Int64(int64_t value) { return is_skipped() || (count() && document_.Int64(value)); }
  bool Uint64(uint64_t value) { return is_skipped() || (count() && document_.Uint64(value)); }
  bool Double(double value) { return is_skipped() || (count() && document_.Double(value)); }
  bool RawNumber(const char* text, unsigned length, bool copy) { return String(text, length, copy); }
  bool String(const char* text, unsigned length, bool) {
    return is_skipped() || (count() && document_.String(text, length, true));
  }
  bool Key(const char* text, unsigned length, bool) {
    const bool is_kept = String(text, length, true);
    is_data_next_ = std::string_view(text, length) == "data";
    return is_kept;
  }
  bool StartObject() { return descend() && (is_skipped() || (count() && document_.StartObject())); }
  bool EndObject(unsigned members) {
    --depth_;
    return is_skipped() || document_.EndObject(members);
  }
  bool StartArray() {
    if (!descend()) return false;
    if (is_skipped()) return true;
    if (is_data_next_) data_depth_ = depth_;
    return count() && document_.StartArray() && (!is_skipped() || document_.Uint64(stream_.Tell() - 1));
  }
  bool EndArray(unsigned items) {
    if (depth_-- != data_depth_) return is_skipped() || document_.EndArray(items);
    data_depth_ = 0;
    return document_.Uint64(stream_.Tell()) && document_.EndArray(2);
  }

  Status limits() const {
    if (depth_ > kMostJsonDepth) return invalid("its JSON is nested more than {} deep", kMostJsonDepth);
    if (values_ > kMostJsonValues)
      return invalid("its JSON has more than {} values beside its tensors' data", kMostJsonValues);
    return {};
  }

 private:
  bool is_skipped() const { return data_depth_ > 0; }
  bool descend() { return ++depth_ <= kMostJsonDepth; }
  bool count() {
    is_data_next_ = false;
    return ++values_ <= kMostJsonValues;
  }

  rapidjson::Document& document_;
  const rapidjson::MemoryStream& stream_;
  int depth_ = 0;
  int data_depth_ = 0;  // Of the list that is being skipped.
  size_t values_ = 0;
  bool is_data_next_ = false;
};
// NOLINTEND(readability-identifier-naming)

// It takes a byte-order mark off `json`.
Status read_outline(std::string_view& json, rapidjson::Document& document) {
  if (json.starts_with("\xef\xbb\xbf")) json.remove_prefix(3);
  Status status;
  auto parse = [&](rapidjson::Document& filled) {
    rapidjson::MemoryStream stream(json.data(), json.size());
    OutlineBuilder builder(filled, stream);
    const rapidjson::ParseResult parsed =
        rapidjson::Reader().Parse<rapidjson::kParseNanAndInfFlag | rapidjson::kParseValidateEncodingFlag>(
            stream, builder);
    status = builder.limits();
    if (status && parsed.IsError())
      status = invalid("the body is not JSON, at byte {}: {}", parsed.Offset(),
                       rapidjson::GetParseError_En(parsed.Code()));
    if (status && stream.Tell() != json.size())
      status = invalid("the body is not JSON: byte {} is zero", stream.Tell());
    return status.has_value();
  };
  document.Populate(parse);
  return !status || document.IsObject() ? status : invalid("the body is not a JSON object");
}

// Null if it is absent, or is JSON's null.
Result<const JsonValue*> member_of(const JsonValue& object, std::string_view key, rapidjson::Type type,
                                   std::string_view kind) {
  const JsonValue* found = nullptr;
  for (const auto& member : object.GetObject()) {
    if (text_of(member.name) == key && std::exchange(found, &member.value))
      return invalid("'{}' is given twice", key);
  }
  if (!found || found->IsNull()) return nullptr;
  if (found->GetType() != type) return invalid("'{}' must be {}", key, kind);
  return found;
}

Result<std::string> text_member(const JsonValue& object, std::string_view key) {
  CUELIGHT_ASSIGN(const JsonValue* text, member_of(object, key, rapidjson::kStringType, "a string"));
  if (!text) return invalid("'{}' is missing", key);
  return std::string(text_of(*text));
}

template <class Take>
Status for_each_parameter(const JsonValue& owner, Take take) {
  CUELIGHT_ASSIGN(const JsonValue* parameters,
                  member_of(owner, "parameters", rapidjson::kObjectType, "an object"));
  if (!parameters) return {};
  for (const auto& [key, value] : parameters->GetObject()) {
    if (value.IsNull()) continue;
    // No parameter of the protocol's is a list or an object, and none is a fraction either.
    const ParameterValue given = value.IsBool()     ? ParameterValue(value.GetBool())
                                 : value.IsUint64() ? ParameterValue(value.GetUint64())
                                 : value.IsString()
                                     ? ParameterValue(std::string(text_of(value)))
                                     : ParameterValue(value.IsNumber() ? value.GetDouble() : 0.0);
    CUELIGHT_TRY(take(text_of(key), given));
  }
  return {};
}

// Calls take(name, object) for each.
template <class Take>
Status for_each_tensor(const JsonValue& request, std::string_view role, Take take) {
  const std::string key = fmt::format("{}s", role);
  CUELIGHT_ASSIGN(const JsonValue* list, member_of(request, key, rapidjson::kArrayType, "a list"));
  if (!list) return {};
  if (list->Size() > kMostTensorsInARequest)
    return invalid("it has more than {} {}", kMostTensorsInARequest, key);
  for (const JsonValue& item : list->GetArray()) {
    Result<std::string> name = item.IsObject() ? text_member(item, "name") : invalid("it is not an object");
    if (!name) return within(fmt::format("{} {}", role, &item - list->Begin()), name.error());
    if (const Status taken = take(*name, item); !taken)
      return within(fmt::format("{} '{}'", role, printable(*name)), taken.error());
  }
  return {};
}

Result<TensorType> type_of_input(const JsonValue& input) {
  CUELIGHT_ASSIGN(const JsonValue* sizes, member_of(input, "shape", rapidjson::kArrayType, "a list"));
  if (!sizes) return invalid("'shape' is missing");
  Shape shape;
  for (const JsonValue& size : sizes->GetArray()) {
    if (!size.IsInt64()) return invalid("its shape must have only whole numbers");
    shape.push_back(size.GetInt64());
  }
  CUELIGHT_ASSIGN(const std::string datatype, text_member(input, "datatype"));
  return read_type(datatype, std::move(shape));
}

// It takes its own bytes off `binary`.
Result<Tensor> read_json_input(const JsonValue& input, std::string_view json, std::string_view& binary,
                               ByteBudget::Charge& charge) {
  CUELIGHT_ASSIGN(const TensorType type, type_of_input(input));
  std::optional<uint64_t> raw_bytes;
  CUELIGHT_TRY(for_each_parameter(input, [&](std::string_view key, const ParameterValue& value) -> Status {
    if (key != "binary_data_size") return refuse_shared_memory(key);
    CUELIGHT_ASSIGN(raw_bytes, as_count(key, value));
    return {};
  }));
  CUELIGHT_ASSIGN(const JsonValue* data, member_of(input, "data", rapidjson::kArrayType, "a list"));
  if (raw_bytes.has_value() == (data != nullptr))
    return invalid("it must have either 'data' or the parameter 'binary_data_size'");
  if (raw_bytes > binary.size())
    return invalid(
        "it is to have {} bytes, and {} are left after the JSON; is Inference-Header-Content-Length right?",
        *raw_bytes, binary.size());
  const std::string_view own =
      data ? json.substr((*data)[0].GetUint64(), (*data)[1].GetUint64() - (*data)[0].GetUint64())
           : binary.substr(0, *raw_bytes);
  binary.remove_prefix(raw_bytes.value_or(0));
  if (std::cmp_greater(type.size(), own.size()))
    return invalid("its data is too short for the {} elements of shape {}", type.size(),
                   to_string(type.shape));
  CUELIGHT_TRY(charge.grow(type.byte_size() + (type.dtype == DType::kString ? own.size() : 0)));
  return data ? read_json_data(type, own) : read_raw(type, own);
}

}  // namespace

Result<InferRequest> read_json_request(std::string_view json, std::string_view binary,
                                       ByteBudget::Charge& charge) {
  InferRequest request;
  rapidjson::Document document;
  CUELIGHT_TRY(read_outline(json, document));
  CUELIGHT_ASSIGN(const JsonValue* id, member_of(document, "id", rapidjson::kStringType, "a string"));
  if (id) request.id = text_of(*id);
  CUELIGHT_TRY(for_each_parameter(document, std::bind_front(&InferRequest::set_parameter, &request)));
  CUELIGHT_TRY(for_each_tensor(document, "input", [&](const std::string& name, const JsonValue& input) {
    return read_json_input(input, json, binary, charge).map([&](Tensor tensor) {
      request.inputs.push_back({name, std::move(tensor)});
    });
  }));
  if (!binary.empty()) return invalid("{} bytes after the JSON belong to no input", binary.size());
  CUELIGHT_TRY(for_each_tensor(document, "output", [&](const std::string& name, const JsonValue& output) {
    return for_each_parameter(output, std::bind_front(&WantedOutput::set_parameter,
                                                      &request.outputs.emplace_back(WantedOutput{name})));
  }));
  return request;
}

Result<RepositoryRequest> read_repository_request(std::string_view json) {
  RepositoryRequest request;
  if (json.empty()) return request;
  rapidjson::Document document;
  CUELIGHT_TRY(read_outline(json, document));
  request.only_ready = document.HasMember("ready") && document["ready"].IsTrue();
  CUELIGHT_TRY(for_each_parameter(document, [&](std::string_view key, const ParameterValue&) {
    request.parameters.emplace_back(key);
    return Status();
  }));
  return request;
}

}  // namespace cuelight::server
