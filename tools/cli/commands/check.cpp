#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "commands.h"
#include "cuelight/dump/config/json_value.h"
#include "input/inputs.h"
#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

namespace fs = std::filesystem;

enum Grade : uint8_t { kPassed, kWrong, kRefused, kError };
constexpr std::array<std::string_view, 4> kGradeNames = {"passed", "wrong", "refused", "error"};

struct Finding {
  Grade grade = kPassed;
  std::string message;
};

// The defaults are those of ONNX's backend tests.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-7;
};

bool matches(const Tensor& actual, const Tensor& expected, int64_t index, Tolerance tolerance) {
  if (actual.dtype() == DType::kString) return string_at(actual, index) == string_at(expected, index);
  if (!is_floating(actual.dtype())) {
    const size_t size = size_of(actual.dtype());
    return std::memcmp(actual.data() + index * size, expected.data() + index * size, size) == 0;
  }
  const double got = actual.as_double(index);
  const double wanted = expected.as_double(index);
  if (std::isnan(wanted)) return std::isnan(got);
  if (std::isinf(wanted)) return got == wanted;
  return std::abs(got - wanted) <= tolerance.absolute + tolerance.relative * std::abs(wanted);
}

Shape position_of(int64_t index, Shape shape) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    const int64_t outer = index / *size;
    *size = index % *size;
    index = outer;
  }
  return shape;
}

// Says how the tensors differ, if they do. Integers and infinities must be equal, and NaN equals NaN.
std::optional<std::string> difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype() == DType::kSequence && expected.dtype() == DType::kSequence) {
    const std::vector<Tensor> got = elements_of(actual);
    const std::vector<Tensor> wanted = elements_of(expected);
    if (got.size() != wanted.size())
      return fmt::format("got {} tensors, expected {}", got.size(), wanted.size());
    for (size_t index = 0; index < got.size(); ++index) {
      if (const auto how = difference(got[index], wanted[index], tolerance))
        return fmt::format("element {}: {}", index, *how);
    }
    return std::nullopt;
  }
  if (actual.dtype() == DType::kMaps && expected.dtype() == DType::kMaps) {
    const Maps got = maps_in(actual);
    const Maps wanted = maps_in(expected);
    if (got.count() != wanted.count())
      return fmt::format("got {} maps, expected {}", got.count(), wanted.count());
    if (got.count() == 0) return std::nullopt;  // A file with no maps has no keys either.
    if (const auto how = difference(got.keys, wanted.keys, tolerance)) return "keys: " + *how;
    return difference(got.values, wanted.values, tolerance);
  }
  if (actual.type() != expected.type()) {
    return fmt::format("got {}, expected {}", to_string(actual.type()), to_string(expected.type()));
  }
  const int64_t count = actual.size();
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (!matches(actual, expected, index, tolerance) && wrong++ == 0) first = index;
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} of {} values differ; at {} got {}, expected {}", wrong, count,
                     to_string(position_of(first, actual.shape())), element_text(actual, first),
                     element_text(expected, first));
}

// The entries of `folder` whose names have this start and end, with numbers in rising order.
Result<std::vector<fs::path>> entries(const fs::path& folder, std::string_view start, std::string_view end) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(start) && name.ends_with(end)) found.push_back(entry->path());
  }
  if (error) return invalid("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(found, {},
                    [](const fs::path& path) { return std::pair(path.native().size(), path.native()); });
  return found;
}

Result<Tolerance> read_tolerance(const fs::path& path) {
  Tolerance tolerance;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return tolerance;
  CUELIGHT_ASSIGN(const Json settings, read_strict_json(path));
  if (!settings.is_object()) return invalid("'{}' does not hold a JSON object", path.string());
  for (const auto& [key, value] : {std::pair("rtol", &tolerance.relative), {"atol", &tolerance.absolute}}) {
    if (settings[key].key != key) continue;
    const std::optional<double> number = settings[key].number();
    if (!number) return invalid("{}: '{}' is not a number", path.string(), key);
    *value = *number;
  }
  return tolerance;
}

Result<Finding> check_data_set(const Model& model, const fs::path& folder, Tolerance tolerance) {
  CUELIGHT_ASSIGN(const std::vector<fs::path> input_files, entries(folder, "input_", ".pb"));
  CUELIGHT_ASSIGN(const std::vector<fs::path> output_files, entries(folder, "output_", ".pb"));
  const std::vector<Port>& ports = model.info().outputs;
  if (output_files.size() != ports.size() || ports.empty()) {
    return invalid("the model has {}, and the data set has {}", count_text(ports.size(), "output"),
                   count_text(output_files.size(), "output_<N>.pb file"));
  }
  std::vector<NamedTensor> inputs;
  for (const fs::path& file : input_files) {
    CUELIGHT_ASSIGN(NamedTensor input, read_input(model.info(), file, {}, inputs));
    inputs.push_back(std::move(input));
  }
  CUELIGHT_ASSIGN(const std::vector<Tensor> outputs, model.run(inputs));
  for (size_t index = 0; index < outputs.size(); ++index) {
    // An output need not declare its type.
    const bool has_maps = outputs[index].dtype() == DType::kMaps;
    const bool is_sequence = ports[index].is_sequence || outputs[index].dtype() == DType::kSequence ||
                             (has_maps && maps_in(outputs[index]).is_sequence());
    CUELIGHT_ASSIGN(const NamedTensor expected,
                    has_maps && !is_sequence
                        ? read_map(output_files[index])
                        : read_value(output_files[index], is_sequence, ports[index].is_optional));
    if (const auto how = difference(outputs[index], expected.tensor, tolerance)) {
      return Finding{kWrong,
                     fmt::format("{}: output '{}': {}", folder.filename().string(), ports[index].name, *how)};
    }
  }
  return Finding{};
}

Result<Finding> check_folder(const Runtime& runtime, const fs::path& folder, const ModelOptions& options) {
  CUELIGHT_ASSIGN(const std::vector<fs::path> data_sets, entries(folder, "test_data_set_", ""));
  if (data_sets.empty()) return invalid("there is no test_data_set_<N> folder to check against");
  CUELIGHT_ASSIGN(const Tolerance tolerance, read_tolerance(folder / "data.json"));
  CUELIGHT_ASSIGN(const Model model, runtime.load(folder / "model.onnx", options));
  for (const fs::path& data_set : data_sets) {
    Result<Finding> finding = check_data_set(model, data_set, tolerance);
    if (!finding) return within(data_set.filename().string(), finding.error());
    if (finding->grade != kPassed) return finding;
  }
  return Finding{};
}

// A folder that is no case itself stands for the cases in it.
std::vector<std::string> case_folders(const std::vector<std::string>& given) {
  const auto is_case = [](const fs::path& folder) {
    std::error_code ignored;
    return fs::exists(folder / "model.onnx", ignored);
  };
  std::vector<std::string> cases;
  for (const std::string& folder : given) {
    std::vector<fs::path> inner =
        is_case(folder) ? std::vector<fs::path>() : entries(folder, "", "").value_or(std::vector<fs::path>());
    std::erase_if(inner, std::not_fn(is_case));
    std::ranges::sort(inner);
    if (inner.empty()) inner = {folder};
    cases.insert(cases.end(), inner.begin(), inner.end());
  }
  return cases;
}

Finding finding_of(const Result<Finding>& result, const fs::path& folder) {
  if (result) return *result;
  auto [kind, message, cause] = result.error();
  // The report names the folder already.
  if (const std::string start = folder / ""; message.starts_with(start)) message.erase(0, start.size());
  return {kind == ErrorKind::kUnsupported ? kRefused : kError, message};
}

}  // namespace

Result<Exit> check(const CheckArguments& arguments) {
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.runtime));
  std::array<size_t, kGradeNames.size()> totals = {};
  std::vector<Json> reports;
  std::string first_failure;
  Progress progress("Checking");
  const std::vector<std::string> folders = case_folders(arguments.folders);
  for (const std::string& folder : folders) {
    progress.show(static_cast<double>(reports.size()), static_cast<double>(folders.size()));
    const auto [grade, message] = finding_of(check_folder(runtime, folder, arguments.options), folder);
    ++totals[grade];
    reports.push_back(
        Json::object({{"folder", folder}, {"status", kGradeNames[grade]}, {"message", message}}));
    if (grade != kPassed && first_failure.empty()) first_failure = fmt::format("{}: {}", folder, message);
    if (arguments.json) continue;
    progress.clear();
    print_line("{:<8}{}{}{}", kGradeNames[grade], folder, message.empty() ? "" : ": ", message);
    std::fflush(stdout);
  }
  progress.clear();

  const auto [passed, wrong, refused, errors] = totals;
  if (arguments.json) {
    print_indented(Json::object({{"passed", passed},
                                 {"wrong", wrong},
                                 {"refused", refused},
                                 {"error", errors},
                                 {"folders", reports}}));
  } else {
    print_line("{} passed, {} wrong, {} refused, {}", passed, wrong, refused, count_text(errors, "error"));
  }
  if (wrong > 0) return Exit::kFound;
  if (passed == reports.size()) return Exit::kDone;
  return invalid("could not check {}, starting with {}", count_text(refused + errors, "folder"),
                 first_failure);
}

}  // namespace cuelight::cli
