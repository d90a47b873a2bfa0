#include "cuelight/dump/files/index.h"

#include <set>

#include "cuelight/dump/config/json_value.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {
namespace {

// JSON cannot hold a name that is not UTF-8, and diff has to tell such names apart.
std::string json_tensor_name(std::string_view name) {
  const std::string literal = json_literal(name);
  std::string members = "\"tensor\":" + literal;
  if (literal.find("\xef\xbf\xbd") == std::string::npos) return members;
  members += R"(,"tensor_hex":")";
  for (const char byte : name) members += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return members + '"';
}

Result<std::string> indexed_name(const Json& line) {
  const std::string_view hex = line["tensor_hex"].text;
  if (hex.empty()) return line["tensor"].text;
  std::string name;
  for (size_t at = 0; at < hex.size(); at += 2) {
    const std::optional<uint64_t> byte = parse_integer<uint64_t>(hex.substr(at, 2), 16);
    if (!byte) return invalid("'tensor_hex' is not hexadecimal");
    name += static_cast<char>(*byte);
  }
  return name;
}

// `folder` is canonical. Links are resolved, since one could lead out as well.
Result<std::filesystem::path> indexed_file(const std::filesystem::path& folder, const std::string& file) {
  if (file.find('\0') != std::string::npos) return invalid("'file' holds a zero byte");
  std::error_code error;
  std::filesystem::path path = std::filesystem::weakly_canonical(folder / file, error);
  if (error) return invalid("the file '{}': {}", printable(file), error.message());
  if (std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first != folder.end())
    return invalid("the file '{}' lies outside the dump's folder", printable(file));
  return path;
}

Status add_index_line(const std::filesystem::path& folder, std::string_view text,
                      std::vector<ListedTensor>& listed, bool& has_loops) {
  CUELIGHT_ASSIGN(const Json line, parse_json(text));
  for (const std::string_view key : {"run", "tensor", "slot", "file"}) {
    if (!line[key].is_scalar()) return invalid("it has no '{}'", key);
  }
  const std::optional<uint64_t> run = parse_integer<uint64_t>(line["run"].text);
  if (!run) return invalid("'run' is not a run's number");
  const std::string_view slot = line["slot"].text;
  const bool is_output = slot.starts_with("output");
  if (!line["after"].is_null() || (is_output && line["failed"].text == "true")) return {};

  const Json& maker = is_output ? line : line["made_by"];
  ListedTensor tensor{.run = *run, .node = maker["node"].text, .op = maker["op"].text};
  CUELIGHT_ASSIGN(tensor.name, indexed_name(line));
  std::vector<int64_t> iteration;
  for (const Json& number : line["iteration"].children)
    iteration.push_back(static_cast<int64_t>(parse_integer<uint64_t>(number.text).value_or(0)));
  has_loops |= !iteration.empty();
  tensor.name = name_in_iteration(std::move(tensor.name), iteration);
  if (line["element"].is_scalar()) tensor.name += '[' + line["element"].text + ']';
  CUELIGHT_ASSIGN(tensor.file, indexed_file(folder, line["file"].text));
  const auto place_of = [](const Json& node) {
    const std::optional<uint64_t> order = parse_integer<uint64_t>(node["order"].text);
    return order ? *order + 1 : 0;
  };
  const std::string_view slot_number = slot.substr(slot.find_last_not_of("0123456789") + 1);
  tensor.order = {place_of(maker), place_of(line), parse_integer<uint64_t>(slot_number).value_or(0)};
  listed.push_back(std::move(tensor));
  return {};
}

// A tensor may be listed as an output and as several inputs. The earliest in the model stays.
std::vector<ListedTensor> each_once_in_order(std::vector<ListedTensor>&& listed) {
  std::multimap<std::pair<uint64_t, std::array<uint64_t, 3>>, ListedTensor*> ordered;
  for (ListedTensor& tensor : listed) ordered.insert({{tensor.run, tensor.order}, &tensor});
  std::set<std::pair<uint64_t, std::string>> seen;
  std::vector<ListedTensor> distinct;
  for (const auto& [place, tensor] : ordered) {
    if (seen.emplace(tensor->run, tensor->name).second) distinct.push_back(std::move(*tensor));
  }
  return distinct;
}

}  // namespace

std::string json_place(std::string_view device, std::optional<TaskPlace> place) {
  return fmt::format(R"("device":{},"stream":{},"task":{})", json_literal(device),
                     place ? std::to_string(place->stream) : "null",
                     place ? std::to_string(place->task) : "null");
}

std::string json_node(const DumpedNode& node) {
  return fmt::format(R"("node":{},"op":{},"order":{})", json_literal(node.name), json_literal(node.op),
                     node.id == kNoNode ? "null" : std::to_string(index_of(node.id)));
}

std::string index_line(const DumpedTensor& dumped, std::string_view file) {
  std::string line =
      fmt::format(R"({{"run":{},{},{},"slot":"{}","dtype":"{}","shape":{},{},"file":{})", dumped.run,
                  json_node(dumped.node), json_tensor_name(dumped.name), to_string(dumped.slot),
                  name_of(dumped.tensor.dtype()), to_string(dumped.tensor.shape()),
                  json_place(dumped.device, dumped.place), json_literal(file));
  if (!dumped.iteration.empty()) line += R"(,"iteration":)" + to_string(dumped.iteration);
  if (dumped.element) line += fmt::format(R"(,"element":{})", *dumped.element);
  if (dumped.made_by) line += fmt::format(R"(,"made_by":{{{}}})", json_node(*dumped.made_by));
  if (dumped.after) line += R"(,"after":)" + json_literal(dumped.after->name);
  if (dumped.failed) line += R"(,"failed":true)";
  return line + "}\n";
}

Result<std::vector<ListedTensor>> read_dump_index(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kDumpIndexName;
  CUELIGHT_ASSIGN(const Tensor file, read_file(path));
  std::error_code error;
  const std::filesystem::path root = std::filesystem::canonical(folder, error);
  if (error) return file_failure("read", folder, {ErrorKind::kInvalid, error.message()});

  std::vector<ListedTensor> listed;
  bool has_loops = false;
  std::string_view rest = as_text(file.bytes());
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    if (line.empty()) continue;
    if (const Status added = add_index_line(root, line, listed, has_loops); !added)
      return file_failure("read", path, within(fmt::format("line {}", number), added.error()).value());
  }
  // In a loop an early node reads what a late one made, so only the order of writing puts causes first.
  for (size_t line = 0; has_loops && line < listed.size(); ++line) listed[line].order = {line};
  return each_once_in_order(std::move(listed));
}

}  // namespace cuelight
