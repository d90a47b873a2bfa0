#include "server/models/model_config.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "cuelight/runtime/support/printable.h"
#include "server/models/model_files.h"
#include "server/text_file.h"

namespace cuelight::server {
namespace {

// Unknown fields are only warnings to the parser, so that it can pass over those of ignored settings.
class FirstConfigError final : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    if (status) status = invalid("line {}, column {}: {}", line + 1, column + 1, message);
  }
  void AddWarning(int line, int column, const std::string& message) override {
    if (!message.starts_with("Message type \"inference.Ignored\"")) AddError(line, column, message);
  }

  Status status;
};

// Empty if there is none.
std::string_view unhonoured_setting(const inference::ModelConfig& config) {
  const auto any_port = [&](auto is_set) {
    return std::ranges::any_of(config.input(), is_set) || std::ranges::any_of(config.output(), is_set);
  };
  const auto reads_a_file = [](const auto& state) {
    return std::ranges::any_of(state.initial_state(),
                               [](const auto& initial) { return !initial.data_file().empty(); });
  };
  const auto& accelerators = config.optimization().execution_accelerators();
  const std::initializer_list<std::pair<std::string_view, bool>> settings = {
      {"ensemble_scheduling", config.has_ensemble_scheduling()},
      {"batch_input", !config.batch_input().empty()},
      {"batch_output", !config.batch_output().empty()},
      {"decoupled", config.model_transaction_policy().decoupled()},
      {"model_operations", config.has_model_operations()},
      {"model_repository_agents", config.has_model_repository_agents()},
      {"cc_model_filenames", !config.cc_model_filenames().empty()},
      {"execution_accelerators", !accelerators.gpu_execution_accelerator().empty() ||
                                     !accelerators.cpu_execution_accelerator().empty()},
      {"iterative_sequence", config.sequence_batching().iterative_sequence()},
      {"data_file", std::ranges::any_of(config.sequence_batching().state(), reads_a_file)},
      {"allow_ragged_batch",
       std::ranges::any_of(config.input(), &inference::InputConfig::allow_ragged_batch)},
      {"is_shape_tensor", any_port([](const auto& port) { return port.is_shape_tensor(); })},
      {"is_non_linear_format_io", any_port([](const auto& port) { return port.is_non_linear_format_io(); })}};
  const auto found = std::ranges::find(settings, true, [](const auto& setting) { return setting.second; });
  return found == settings.end() ? "" : found->first;
}

Result<std::filesystem::path> model_file_in(const std::filesystem::path& version, const std::string& named) {
  std::error_code absent;
  std::filesystem::path file = version / (named.empty() ? "model.onnx" : named);
  if (named.empty() && !std::filesystem::exists(file, absent) &&
      std::filesystem::exists(version / "model.plan", absent))
    file = version / "model.plan";
  if (std::filesystem::is_directory(file, absent)) file /= "model.onnx";  // Beside its external data.
  if (std::filesystem::exists(file, absent)) return file;
  return invalid("there is no {}", file.string());
}

}  // namespace

Result<inference::ModelConfig> parse_config(std::string_view text) {
  constexpr int kDeepestConfig = 32;
  inference::ModelConfig config;
  FirstConfigError errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kDeepestConfig);
  const bool is_parsed = parser.ParseFromString(std::string(text), &config);
  CUELIGHT_TRY(errors.status);
  if (!is_parsed) return invalid("it is not a model's configuration");
  if (const std::string_view setting = unhonoured_setting(config); !setting.empty())
    return unsupported("the setting '{}' is not supported, and would change the answers", setting);
  for (const std::string& kind : {config.platform(), config.backend()}) {
    if (!kind.empty() && kind != "onnxruntime_onnx" && kind != "onnxruntime")
      return unsupported("the model is for '{}', and only ONNX models are served", printable(kind));
  }
  if (config.max_batch_size() < 0) return invalid("max_batch_size is negative");
  return config;
}

Result<inference::ModelConfig> read_config(const std::filesystem::path& model_folder,
                                           const std::string& name) {
  const std::filesystem::path path = model_folder / kConfigFile;
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return inference::ModelConfig();
  CUELIGHT_ASSIGN(const std::string text, read_text(path));
  Result<inference::ModelConfig> config = parse_config(text);
  if (config && !config->name().empty() && config->name() != name)
    config = invalid("it names the model '{}', but its folder is '{}'", printable(config->name()),
                     printable(name));
  return config ? config : within(path.string(), config.error());
}

Result<std::map<int64_t, std::filesystem::path>> choose_versions(const std::filesystem::path& model_folder,
                                                                 const inference::ModelConfig& config) {
  std::map<int64_t, std::filesystem::path> versions = find_versions(model_folder);
  const inference::VersionPolicy& policy = config.version_policy();
  if (policy.has_specific()) {
    const auto& wanted = policy.specific().versions();
    std::erase_if(versions, [&](const auto& version) { return !std::ranges::count(wanted, version.first); });
    for (const int64_t version : wanted) {
      if (!versions.contains(version)) return invalid("{} has no version {}", model_folder.string(), version);
    }
  } else if (!policy.has_all()) {
    while (versions.size() > (policy.has_latest() ? policy.latest().num_versions() : 1))
      versions.erase(versions.begin());
  }
  if (versions.empty())
    return invalid("{} has no version to serve, such as 1/model.onnx", model_folder.string());
  for (auto& [version, path] : versions) {
    CUELIGHT_ASSIGN(path, model_file_in(path, config.default_model_filename()));
  }
  return versions;
}

}  // namespace cuelight::server
