#include "cuelight/dump/config/configuration.h"

#include <fmt/ranges.h>

#include <climits>

#include "cuelight/dump/config/json_value.h"
#include "cuelight/runtime/support/file_bytes.h"
#include "cuelight/runtime/support/nearest_name.h"
#include "cuelight/runtime/support/parse_integer.h"
#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {
namespace {

using KnownWords = std::vector<std::string_view>;

Failure unknown_word(std::string_view what, std::string_view word, const KnownWords& known) {
  std::string advice = did_you_mean(word, known);
  if (advice.empty()) advice = fmt::format("; use one of '{}'", fmt::join(known, "', '"));
  return invalid("unknown {} '{}'{}", what, printable(word), advice);
}

// A value in the configuration. Its errors say where it stands.
class DumpSetting {
 public:
  DumpSetting(const Json& value, std::string place, bool is_given)
      : value_(&value), place_(std::move(place)), is_given_(is_given) {}

  explicit operator bool() const { return is_given_; }
  DumpSetting operator[](std::string_view key) const {
    const Json& member = (*value_)[key];
    return {member, fmt::format("{}.{}", place_, key), member.key == key};
  }

  Failure refuse(const Failure& cause) const { return within(place_, cause.value()); }
  Failure refuse(std::string_view cause) const { return refuse(invalid("{}", cause)); }

  Status expect_object(const KnownWords& keys) const {
    if (!value_->is_object()) return refuse("it must be an object, in { }");
    for (const Json& member : value_->children) {
      if (std::ranges::find(keys, member.key) == keys.end())
        return refuse(unknown_word("key", member.key, keys));
      if (&(*value_)[member.key] != &member) return refuse(invalid("the key '{}' is repeated", member.key));
    }
    return {};
  }

  Result<std::string> text() const {
    if (!is_given_) return refuse("it is missing");
    if (!value_->is_scalar()) return refuse("it must be a string, a number or a boolean");
    return value_->text;
  }

  // Its place among `words`.
  Result<size_t> choice(const KnownWords& words) const {
    CUELIGHT_ASSIGN(const std::string word, text());
    const auto found = std::ranges::find(words, word);
    if (found == words.end()) return refuse(unknown_word("value", word, words));
    return found - words.begin();
  }

  // Empty if it is not given.
  Result<std::string_view> word(const KnownWords& words) const {
    if (!is_given_) return std::string_view();
    CUELIGHT_ASSIGN(const size_t index, choice(words));
    return words[index];
  }

  Result<bool> is_on() const {
    if (value_->text == "true" || value_->text == "1") return true;
    if (value_->text == "false" || value_->text == "0") return false;
    CUELIGHT_ASSIGN(const std::string_view state, word({"on", "off"}));
    return state == "on";
  }

  // Empty if it is not given.
  template <class Item>
  Result<std::vector<Item>> list(Result<Item> (*read)(const DumpSetting&)) const {
    if (is_given_ && !value_->is_list()) return refuse("it must be a list, in [ ]");
    std::vector<Item> items;
    for (const Json& child : value_->children) {
      CUELIGHT_ASSIGN(Item item, read({child, fmt::format("{}[{}]", place_, items.size()), true}));
      items.push_back(std::move(item));
    }
    return items;
  }

 private:
  const Json* value_;
  std::string place_;  // "dump.dump_list[0].layer"
  bool is_given_;
};

std::optional<uint64_t> whole_number_in(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return parse_integer<uint64_t>(text);
}

Result<std::vector<Interest::RunRange>> read_dump_steps(const DumpSetting& setting) {
  std::vector<Interest::RunRange> runs;
  if (!setting) return runs;
  CUELIGHT_ASSIGN(const std::string text, setting.text());
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const std::string_view part = std::string_view(text).substr(start, text.find('|', start) - start);
    start += part.size() + 1;
    const size_t dash = part.find('-');
    const auto first = whole_number_in(part.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : whole_number_in(part.substr(dash + 1));
    if (!first || !last) {
      return setting.refuse(
          invalid("'{}' is neither a run's number nor a range; write them as in 0|5|10-20", printable(part)));
    }
    if (*first > *last)
      return setting.refuse(
          invalid("the range '{}' is reversed; did you mean '{}-{}'?", part, *last, *first));
    runs.push_back({*first, *last});
  }
  return runs;
}

Result<std::string> read_listed_name(const DumpSetting& setting) { return setting.text(); }

Result<Statistic> read_statistic(const DumpSetting& setting) {
  CUELIGHT_ASSIGN(const size_t index, setting.choice({kStatisticNames.begin(), kStatisticNames.end()}));
  return static_cast<Statistic>(index);
}

Result<NodeSlot> read_excluded_slot(const DumpSetting& setting) {
  CUELIGHT_ASSIGN(const std::string text, setting.text());
  for (const std::string_view side : {"input", "output"}) {
    if (!text.starts_with(side)) continue;
    if (const auto index = whole_number_in(text.substr(side.size())))
      return NodeSlot{side == "output", *index};
  }
  return setting.refuse(invalid("'{}' is no slot; write it as 'input0' or 'output1'", printable(text)));
}

Result<DumpEntry::Exclusion> read_exclusion(const DumpSetting& setting) {
  CUELIGHT_TRY(setting.expect_object({"name", "pos"}));
  DumpEntry::Exclusion exclusion;
  CUELIGHT_ASSIGN(exclusion.name, setting["name"].text());
  CUELIGHT_ASSIGN(exclusion.slots, setting["pos"].list(read_excluded_slot));
  if (setting["pos"] && exclusion.slots.empty())
    return setting["pos"].refuse("it is empty; without it, all slots are left out");
  return exclusion;
}

Result<DumpEntry::Range> read_node_range(const DumpSetting& setting) {
  CUELIGHT_TRY(setting.expect_object({"begin", "end"}));
  DumpEntry::Range range;
  CUELIGHT_ASSIGN(range.begin, setting["begin"].text());
  CUELIGHT_ASSIGN(range.end, setting["end"].text());
  return range;
}

Result<DumpEntry> read_dump_entry(const DumpSetting& setting) {
  CUELIGHT_TRY(setting.expect_object(
      {"model_name", "layer", "opname_range", "optype_blacklist", "opname_blacklist", "watcher_nodes"}));
  DumpEntry entry;
  if (setting["model_name"]) {
    CUELIGHT_ASSIGN(entry.model_name, setting["model_name"].text());
  }
  CUELIGHT_ASSIGN(entry.layers, setting["layer"].list(read_listed_name));
  CUELIGHT_ASSIGN(entry.ranges, setting["opname_range"].list(read_node_range));
  CUELIGHT_ASSIGN(entry.excluded_ops, setting["optype_blacklist"].list(read_exclusion));
  CUELIGHT_ASSIGN(entry.excluded_nodes, setting["opname_blacklist"].list(read_exclusion));
  CUELIGHT_ASSIGN(entry.watcher_nodes, setting["watcher_nodes"].list(read_listed_name));
  for (const std::string_view key : {"layer", "opname_range"}) {
    if (setting[key] && entry.layers.empty() && entry.ranges.empty())
      return setting[key].refuse("it is empty; name some nodes, or leave it out to dump all");
  }
  return entry;
}

Result<std::vector<Statistic>> read_chosen_statistics(const DumpSetting& dump) {
  CUELIGHT_ASSIGN(const std::string_view data, dump["dump_data"].word({"tensor", "stats"}));
  const DumpSetting listed = dump["dump_stats"];
  CUELIGHT_ASSIGN(const std::vector<Statistic> statistics, listed.list(read_statistic));
  if (listed && data != "stats") return listed.refuse("it needs dump_data to be 'stats'");
  if (listed && statistics.empty())
    return listed.refuse("it is empty; leave it out for the usual statistics");
  using enum Statistic;
  if (!listed && data == "stats") return std::vector{kMax, kMin, kAvg, kNan, kNegativeInf, kPositiveInf};
  std::vector<Statistic> distinct;
  for (const Statistic statistic : statistics) {
    if (std::ranges::find(distinct, statistic) == distinct.end()) distinct.push_back(statistic);
  }
  return distinct;
}

Result<std::filesystem::path> read_dump_path(const DumpSetting& setting, bool is_optional) {
  if (!setting && is_optional) return ".";
  CUELIGHT_ASSIGN(const std::string text, setting.text());
  if (text.empty() || text.find('\0') != std::string::npos) return setting.refuse("it must name a folder");
  return text;
}

Status check_watcher(const DumpSetting& dump, const DumpConfiguration& configuration, bool is_watcher) {
  if (is_watcher && !configuration.outputs)
    return dump["dump_mode"].refuse("the watcher dumps outputs; use 'output' or 'all'");
  bool watches = false;
  for (const DumpEntry& entry : configuration.entries) watches |= !entry.watcher_nodes.empty();
  if (watches == is_watcher) return {};
  return dump["dump_list"].refuse(is_watcher ? "the watcher needs an entry with watcher_nodes"
                                             : "watcher_nodes needs dump_scene to be 'watcher'");
}

Result<DumpConfiguration> read_dump_object(const DumpSetting& dump) {
  if (dump["dump_kernel_data"]) {
    return dump["dump_kernel_data"].refuse(unsupported(
        "it asks for the debug output of Ascend kernels, which cuelight does not run; remove it"));
  }
  CUELIGHT_TRY(dump.expect_object({"dump_path", "dump_mode", "dump_data", "dump_stats", "dump_step",
                                   "dump_list", "dump_op_switch", "dump_debug", "dump_scene", "dump_level"}));
  DumpConfiguration configuration;
  CUELIGHT_ASSIGN(const std::string_view mode, dump["dump_mode"].word({"input", "output", "all"}));
  configuration.inputs = mode == "input" || mode == "all";
  configuration.outputs = mode != "input";
  CUELIGHT_ASSIGN(const std::string_view scene,
                  dump["dump_scene"].word({"watcher", "aic_err_brief_dump", "lite_exception",
                                           "aic_err_norm_dump", "aic_err_detail_dump"}));
  configuration.dumps_exceptions = !scene.empty() && scene != "watcher";
  CUELIGHT_TRY(dump["dump_level"].word({"op", "kernel", "all"}));
  CUELIGHT_ASSIGN(configuration.dumps_operators, dump["dump_op_switch"].is_on());
  CUELIGHT_ASSIGN(configuration.checks_overflow, dump["dump_debug"].is_on());
  CUELIGHT_ASSIGN(configuration.statistics, read_chosen_statistics(dump));
  CUELIGHT_ASSIGN(configuration.runs, read_dump_steps(dump["dump_step"]));
  CUELIGHT_ASSIGN(configuration.entries, dump["dump_list"].list(read_dump_entry));
  CUELIGHT_ASSIGN(configuration.path, read_dump_path(dump["dump_path"], configuration.dumps_exceptions));
  CUELIGHT_TRY(check_watcher(dump, configuration, scene == "watcher"));
  if (!dump["dump_list"] && !configuration.dumps_operators && !configuration.checks_overflow &&
      !configuration.dumps_exceptions)
    return dump["dump_list"].refuse("it is missing, so nothing would be dumped; [{}] selects every node");
  return configuration;
}

Result<DumpConfiguration> parse_dump_configuration(std::string_view text) {
  CUELIGHT_ASSIGN(const Json root, parse_json(text));
  const auto count = std::ranges::count(root.children, "dump", &Json::key);
  if (count == 0) return invalid("it has no \"dump\" object; write the settings as {{\"dump\": {{...}}}}");
  if (count > 1) return invalid("the key 'dump' is repeated");
  return read_dump_object({root["dump"], "dump", true});
}

}  // namespace

std::string to_string(NodeSlot slot) {
  return fmt::format("{}{}", slot.is_output ? "output" : "input", slot.index);
}

bool DumpConfiguration::includes_run(uint64_t run) const {
  return runs.empty() || std::ranges::any_of(runs, [&](const auto& range) {
           return range.first <= run && run <= range.last;
         });
}

Result<DumpConfiguration> read_dump_configuration(const std::filesystem::path& file) {
  CUELIGHT_ASSIGN(const Tensor text, read_file(file, kLongestJson + 1));
  const std::string source = printable(file.native(), PATH_MAX);
  Result<DumpConfiguration> configuration = parse_dump_configuration(as_text(text.bytes()));
  if (!configuration) return within(source, configuration.error());
  configuration->source = source;
  return configuration;
}

}  // namespace cuelight
