#include "server/protocol/json_response.h"

#include <fmt/format.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/writer.h>

#include <charconv>
#include <cmath>

#include "cuelight/messages/escape.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/strings.h"
#include "server/protocol/tensors.h"

namespace cuelight::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// NOLINTBEGIN(readability-identifier-naming): RapidJSON names these.
struct TextStream {
  using Ch = char;
  void Put(char letter) { text.push_back(letter); }
  void Flush() {}

  std::string text;
};
// NOLINTEND(readability-identifier-naming)
using JsonWriter = rapidjson::Writer<TextStream>;

bool is_utf8(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  for (unsigned letter = 0; stream.Tell() < text.size();) {
    if (!rapidjson::UTF8<>::Decode(stream, &letter)) return false;
  }
  return true;
}

// Names come from files, and JSON is UTF-8.
void write_text(JsonWriter& out, std::string_view text) {
  if (!is_utf8(text)) return write_text(out, escape_controls(text));
  out.String(text.empty() ? "" : text.data(), text.size());
}

// The shortest text that reads back as the same float32 or float64. What is not finite is spelt as Triton
// does.
template <class T>
void write_number(JsonWriter& out, T value) {
  std::array<char, 40> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  std::string_view text(digits.begin(), end);
  if constexpr (std::is_floating_point_v<T>) {
    // Or a reader would take it for an integer, and lose the sign of a zero.
    if (text.find_first_of(".e") == std::string_view::npos)
      text = {digits.begin(), std::copy_n(".0", 2, end)};
    if (!std::isfinite(value)) text = std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
  out.RawValue(text.data(), text.size(), rapidjson::kNumberType);
}

Status write_data(JsonWriter& out, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    for (const std::string_view text : strings_of(tensor)) {
      if (!is_utf8(text)) return invalid("it has bytes that are not UTF-8; ask for it with 'binary_data'");
      write_text(out, text);
    }
    return {};
  }
  if (is_half(tensor.dtype())) {
    for (int64_t index = 0; index < tensor.size(); ++index)
      write_number(out, static_cast<float>(tensor.as_double(index)));
    return {};
  }
  return visit_plain_type(tensor.dtype(), [&]<class T>(T) {
    for (const T value : tensor.values<T>()) {
      if constexpr (std::is_same_v<T, bool>) {
        out.Bool(value);
      } else {
        write_number(out, value);
      }
    }
    return Status();
  });
}

void write_member(JsonWriter& out, const char* key, std::string_view text) {
  out.Key(key);
  write_text(out, text);
}

Status write_output(JsonWriter& out, const InferResponse::Output& output) {
  out.StartObject();
  write_member(out, "name", output.name);
  write_member(out, "datatype", datatype_name(output.tensor.dtype()));
  out.Key("shape");
  out.StartArray();
  for (const int64_t size : output.tensor.shape()) out.Int64(size);
  out.EndArray();
  if (output.is_binary) {
    out.Key("parameters");
    out.StartObject();
    out.Key("binary_data_size");
    out.Uint64(raw_size(output.tensor));
    out.EndObject();
  } else {
    out.Key("data");
    out.StartArray();
    CUELIGHT_TRY(write_data(out, output.tensor));
    out.EndArray();
  }
  out.EndObject();
  return {};
}

void write_message(JsonWriter& out, const Message& message);

// `index` is negative unless the field is repeated.
void write_item(JsonWriter& out, const Message& message, const FieldDescriptor* field, int index) {
  using Reflection = google::protobuf::Reflection;
  const auto get = [&](auto lone, auto repeated) -> decltype(auto) {
    const Reflection& fields = *message.GetReflection();
    return index < 0 ? (fields.*lone)(message, field) : (fields.*repeated)(message, field, index);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return write_number(out, get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32));
    case FieldDescriptor::CPPTYPE_INT64:
      return write_number(out, get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64));
    case FieldDescriptor::CPPTYPE_UINT32:
      return write_number(out, get(&Reflection::GetUInt32, &Reflection::GetRepeatedUInt32));
    case FieldDescriptor::CPPTYPE_UINT64:
      return write_number(out, get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return write_number(out, get(&Reflection::GetFloat, &Reflection::GetRepeatedFloat));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return write_number(out, get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
    case FieldDescriptor::CPPTYPE_BOOL:
      return static_cast<void>(out.Bool(get(&Reflection::GetBool, &Reflection::GetRepeatedBool)));
    case FieldDescriptor::CPPTYPE_ENUM:
      return write_text(out, get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum)->name());
    case FieldDescriptor::CPPTYPE_STRING:
      return write_text(out, get(&Reflection::GetString, &Reflection::GetRepeatedString));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return write_message(out, index < 0
                                    ? message.GetReflection()->GetMessage(message, field)
                                    : message.GetReflection()->GetRepeatedMessage(message, field, index));
  }
}

void write_field(JsonWriter& out, const Message& message, const FieldDescriptor* field) {
  if (!field->is_repeated()) return write_item(out, message, field, -1);
  field->is_map() ? out.StartObject() : out.StartArray();
  for (int index = 0; index < message.GetReflection()->FieldSize(message, field); ++index) {
    if (!field->is_map()) {
      write_item(out, message, field, index);
      continue;
    }
    const Message& entry = message.GetReflection()->GetRepeatedMessage(message, field, index);
    write_item(out, entry, field->message_type()->map_key(), -1);
    write_item(out, entry, field->message_type()->map_value(), -1);
  }
  field->is_map() ? out.EndObject() : out.EndArray();
}

void write_message(JsonWriter& out, const Message& message) {
  out.StartObject();
  for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
    const FieldDescriptor* field = message.GetDescriptor()->field(index);
    if (field->has_presence() && !message.GetReflection()->HasField(message, field)) continue;
    write_text(out, field->name());
    write_field(out, message, field);
  }
  out.EndObject();
}

template <class Write>
std::string json_from(Write write) {
  TextStream stream;
  JsonWriter out(stream);
  write(out);
  return std::move(stream.text);
}

}  // namespace

Result<JsonBody> write_json_response(const InferResponse& response) {
  TextStream stream;
  JsonWriter out(stream);
  out.StartObject();
  if (!response.id.empty()) write_member(out, "id", response.id);
  write_member(out, "model_name", response.model);
  write_member(out, "model_version", response.version);
  out.Key("outputs");
  out.StartArray();
  for (const InferResponse::Output& output : response.outputs) {
    if (const Status written = write_output(out, output); !written)
      return within(fmt::format("output '{}'", printable(output.name)), written.error());
  }
  out.EndArray();
  out.EndObject();
  JsonBody body{std::move(stream.text)};
  for (const InferResponse::Output& output : response.outputs) {
    if (!output.is_binary) continue;
    if (!body.json_length) body.json_length = body.bytes.size();
    append_raw(output.tensor, body.bytes);
  }
  return body;
}

std::string message_json(const Message& message) {
  return json_from([&](JsonWriter& out) { write_message(out, message); });
}

std::string first_field_json(const Message& message) {
  return json_from([&](JsonWriter& out) { write_field(out, message, message.GetDescriptor()->field(0)); });
}

std::string error_json(std::string_view message) {
  return json_from([&](JsonWriter& out) {
    out.StartObject();
    write_member(out, "error", message);
    out.EndObject();
  });
}

}  // namespace cuelight::server
