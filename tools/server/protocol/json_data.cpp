#include "server/protocol/json_data.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <charconv>
#include <cmath>

#include "cuelight/runtime/support/printable.h"
#include "server/protocol/tensors.h"

namespace cuelight::server {
namespace {

// Straight from the text, so that nothing is rounded twice. Other writers give 1.0 for an integer.
template <class T>
std::optional<T> number_from(std::string_view text) {
  const char* const end = text.data() + text.size();
  T number{};
  if (const auto [rest, error] = std::from_chars(text.data(), end, number);
      error == std::errc() && rest == end)
    return number;
  double wide = 0;
  if (std::from_chars(text.data(), end, wide).ec != std::errc()) return std::nullopt;
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(wide) < 1 ? std::optional(static_cast<T>(wide)) : std::nullopt;  // It underflows.
  } else {
    const bool fits =
        std::abs(wide) < 0x1p53 && wide == std::trunc(wide) && std::in_range<T>(static_cast<int64_t>(wide));
    return fits ? std::optional(static_cast<T>(wide)) : std::nullopt;
  }
}

// NOLINTBEGIN(readability-identifier-naming): RapidJSON names these.
class DataReader : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, DataReader> {
 public:
  // Stores an element, or refuses its text.
  using Store = std::function<bool(int64_t index, std::string_view text)>;
  DataReader(const TensorType& type, Store store)
      : type_(type), size_(type.size()), store_(std::move(store)) {}

  bool Default() { return fail(invalid("its data has a null or an object")); }
  bool RawNumber(const char* text, unsigned length, bool) {
    return take({text, length}, type_.dtype != DType::kString && type_.dtype != DType::kBool);
  }
  bool String(const char* text, unsigned length, bool) {
    return take({text, length}, type_.dtype == DType::kString);
  }
  bool Bool(bool value) { return take(value ? "true" : "false", type_.dtype == DType::kBool); }
  bool StartArray() {
    is_nested_ |= ++depth_ > 1;
    return true;
  }
  bool EndArray(unsigned items) {
    --depth_;
    const bool fits = !is_nested_ || (depth_ < type_.rank() && items == type_.shape[depth_]);
    return fits || fail(invalid("its data is nested, but not as shape {} is", to_string(type_.shape)));
  }

  Status finish() const {
    if (!status_ || count_ == size_) return status_;
    return invalid("it has {} elements, but shape {} has {}", count_, to_string(type_.shape), size_);
  }

 private:
  bool fail(const Status& why) {
    status_ = why;
    return false;
  }

  bool take(std::string_view text, bool is_right_kind) {
    if (count_++ >= size_ || (is_right_kind && store_(count_ - 1, text))) return true;
    return fail(invalid("element {} is {}{}, which is no {}", count_ - 1,
                        type_.dtype == DType::kString ? "not a string but " : "", printable(text),
                        datatype_name(type_.dtype)));
  }

  const TensorType& type_;
  int64_t size_;
  Store store_;
  int64_t count_ = 0;
  int64_t depth_ = 0;
  bool is_nested_ = false;
  Status status_;
};
// NOLINTEND(readability-identifier-naming)

Status read_elements(const TensorType& type, std::string_view list, DataReader::Store store) {
  DataReader handler(type, std::move(store));
  rapidjson::MemoryStream stream(list.data(), list.size());
  rapidjson::Reader().Parse<rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag>(stream,
                                                                                                    handler);
  return handler.finish();
}

}  // namespace

Result<Tensor> read_json_data(const TensorType& type, std::string_view list) {
  if (type.dtype == DType::kString) {
    std::string raw;
    CUELIGHT_TRY(read_elements(type, list, [&](int64_t, std::string_view text) {
      const auto length = static_cast<uint32_t>(text.size());
      raw.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
      return true;
    }));
    return read_raw(type, raw);
  }
  CUELIGHT_ASSIGN(Tensor tensor, Tensor::allocate(type));
  CUELIGHT_TRY(visit_plain_type(type.dtype, [&]<class T>(T) {
    return read_elements(type, list,
                         [values = tensor.mutable_values<T>()](int64_t index, std::string_view text) {
                           std::optional<T> value;
                           if constexpr (std::is_same_v<T, bool>) {
                             value = text == "true";
                           } else {
                             value = number_from<T>(text);
                           }
                           values[index] = value.value_or(T{});
                           return value.has_value();
                         });
  }));
  return tensor;
}

}  // namespace cuelight::server
