#include "cuelight/dump/files/exception_files.h"

#include <cmath>

#include "cuelight/dump/config/json_value.h"
#include "cuelight/dump/files/index.h"
#include "cuelight/dump/trace.h"
#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

constexpr int64_t kMostAttributeElements = 64;  // Shown of a tensor. The trace has all.

struct AttributeAsJson {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(const std::string& text) const { return json_literal(text); }

  // JSON has no numbers for NaN and the infinities.
  template <std::floating_point Real>
  std::string operator()(Real value) const {
    return std::isfinite(value) ? fmt::format("{}", value) : fmt::format("\"{}\"", value);
  }

  template <class Item>
  std::string operator()(const std::vector<Item>& items) const {
    std::string text;
    for (const Item& item : items) text += (text.empty() ? "" : ",") + (*this)(item);
    return '[' + text + ']';
  }

  std::string operator()(const Tensor& tensor) const {
    std::string values;
    for (int64_t index = 0; index < std::min(tensor.size(), kMostAttributeElements); ++index) {
      if (index > 0) values += ',';
      values += tensor.dtype() == DType::kString ? json_literal(string_at(tensor, index))
                                                 : (*this)(tensor.as_double(index));
    }
    return fmt::format(R"({{"dtype":"{}","shape":{},"values":[{}]}})", name_of(tensor.dtype()),
                       to_string(tensor.shape()), values);
  }
};

std::string failed_node_members(const ObservedModel& model, const NodeReport& failed) {
  const Node& node = model.graph->nodes[failed.node];
  std::string attributes;
  for (const Attribute& attribute : node.attributes.all) {
    attributes += fmt::format("{}{}:{}", attributes.empty() ? "" : ",", json_literal(attribute.name),
                              std::visit(AttributeAsJson(), attribute.value));
  }
  return fmt::format("{},\"iteration\":{},\"opset\":{},\n \"attributes\":{{{}}}",
                     json_node({node.name, node.op, failed.node}), to_string(failed.iteration), node.opset,
                     attributes);
}

Status record_one_run(const std::filesystem::path& path, const ObservedModel& model, const RunReport& run) {
  const std::shared_ptr<Subscriber> recorder = make_recorder(path, Interest::Record::kOnFailure);
  CUELIGHT_TRY(recorder->attach(model));
  const Status recorded = recorder->run_ended(run);
  const Status detached = recorder->detach();
  return recorded ? detached : recorded;
}

}  // namespace

Status write_exception_report(const std::filesystem::path& folder, size_t number, const ObservedModel& model,
                              const RunReport& run, const NodeReport* failed) {
  const bool has_node = failed && failed->node != kNoNode;
  const std::string text = fmt::format(
      "{{\"run\":{},\n \"error\":{},\n {},\n {}}}\n", run.run,
      json_literal(failed ? failed->error : run.outcome.error().message),
      failed ? json_place(device_of(model, *failed), failed->place) : json_place(model.device, std::nullopt),
      has_node ? failed_node_members(model, *failed) : R"("node":null,"op":null)");
  const std::string name = number == 0 ? "exception.json" : fmt::format("exception-{}.json", number + 1);
  return create_file(folder / name, std::array{std::as_bytes(std::span(text))});
}

Result<std::filesystem::path> write_exception_trace(const std::filesystem::path& folder,
                                                    const ObservedModel& model, const RunReport& run) {
  std::filesystem::path path = folder / "exception.trace";
  const Status recorded = record_one_run(path, model, run);
  if (recorded) return path;
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  return Failure(recorded.error());
}

}  // namespace cuelight
