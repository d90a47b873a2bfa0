#include "input/map_file.h"

#include <cmath>

#include "cuelight/dump/config/json_value.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight::cli {
namespace {

// `read` gives nothing for a member that does not fit, and `what` is "key" or "value".
template <class T, class Read>
Result<Tensor> column_of(const Json& object, std::string_view what, DType dtype, Read read) {
  std::vector<T> items;
  items.reserve(object.children.size());
  for (const Json& member : object.children) {
    std::optional<T> item = read(member);
    if (!item) {
      return invalid("the {} in {}: {} must be {}", what, Json(member.key).brief(), member.brief(),
                     name_of(dtype));
    }
    items.push_back(std::move(*item));
  }
  if constexpr (std::is_same_v<T, std::string>) {
    return string_tensor({std::ssize(items)}, items);
  } else {
    return Tensor::of({std::ssize(items)}, items);
  }
}

template <class Real>
std::optional<Real> finite_json_number(const Json& member) {
  const std::optional<double> number = member.number();
  if (!number || std::abs(*number) > std::numeric_limits<Real>::max()) return std::nullopt;
  return static_cast<Real>(*number);
}

Result<Tensor> json_map_keys(const Json& object, DType dtype) {
  if (dtype == DType::kString)
    return column_of<std::string>(object, "key", dtype, [](const Json& member) { return member.key; });
  return column_of<int64_t>(object, "key", dtype,
                            [](const Json& member) { return parse_integer<int64_t>(member.key); });
}

Result<Tensor> json_map_values(const Json& object, DType dtype) {
  switch (dtype) {
    case DType::kString:
      return column_of<std::string>(object, "value", dtype, [](const Json& member) {
        return member.is_string() ? std::optional(member.text) : std::nullopt;
      });
    case DType::kInt64:
      return column_of<int64_t>(object, "value", dtype, std::mem_fn(&Json::integer));
    case DType::kFloat32:
      return column_of<float>(object, "value", dtype, finite_json_number<float>);
    case DType::kFloat64:
      return column_of<double>(object, "value", dtype, finite_json_number<double>);
    default:
      return unsupported("a map of {} must be in a .pb file", name_of(dtype));
  }
}

Result<Tensor> parse_json_map(std::string_view text, const Port& port) {
  if (port.is_sequence) return unsupported("a sequence of maps must be in a .pb file");
  CUELIGHT_ASSIGN(const Json object, parse_json(text));
  if (!object.is_object()) return invalid("it must hold a JSON object, for {}", type_text(port));
  Maps maps;
  CUELIGHT_ASSIGN(maps.keys, json_map_keys(object, port.map_keys.value_or(DType::kString)));
  CUELIGHT_ASSIGN(maps.values, json_map_values(object, port.dtype.value_or(DType::kFloat32)));
  return pack_maps(maps);
}

}  // namespace

Result<Tensor> read_json_map(const std::filesystem::path& path, const Port& port) {
  CUELIGHT_ASSIGN(const Tensor file, read_file(path, kLongestJson + 1));
  return naming_file("read", path, parse_json_map(as_text(file.bytes()), port));
}

}  // namespace cuelight::cli
