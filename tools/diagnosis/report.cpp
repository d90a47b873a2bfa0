#include "diagnosis/report.h"

#include <array>
#include <cmath>
#include <fstream>
#include <set>
#include <sstream>

#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/printable.h"
#include "diagnosis/survey.h"

namespace cuelight::diagnosis {
namespace {

constexpr std::string_view kPageStart = "<!doctype html>\n<!-- A report by cuelight. -->\n";
constexpr std::string_view kPageHead = R"(<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><title>cuelight report</title><style>
:root { color-scheme: light dark; --ink: #2f6fb3; --pale: #2f6fb355; --bad: #d1342b; --rule: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 920px; margin: 2em auto; padding: 0 1em }
h2 { margin: 1.6em 0 .4em; font-size: 1.15em }
table { border-collapse: collapse; width: 100% }
th, td { padding: .2em .6em; border-bottom: 1px solid var(--rule); text-align: left; overflow-wrap: anywhere }
td:not(.name), th { white-space: nowrap; font-variant-numeric: tabular-nums }
pre { white-space: pre-wrap; overflow-wrap: anywhere; border-left: 4px solid var(--bad); padding-left: 1em }
svg { width: 100% } svg text { font-size: 12px; fill: currentColor } svg line { stroke: var(--rule) }
rect { fill: var(--ink) } rect.pale { fill: var(--pale) } rect.bad { fill: var(--bad) } tr.bad { color: var(--bad) }
summary { cursor: pointer; margin: .5em 0 }
</style></head><body>
)";
constexpr size_t kMostListedCosts = 15;
constexpr size_t kMostListedRanges = 5000;  // Browsers slow down on longer tables.
constexpr double kChartLeft = 80;
constexpr double kChartWidth = 820;
constexpr double kChartTop = 10;
constexpr double kChartHeight = 160;
constexpr double kWidestBar = 40;

// Everything that comes from a model or a trace goes through this.
std::string html_text(std::string_view text) {
  constexpr size_t kLongestText = 2000;
  std::string escaped;
  for (const char letter : printable(text, kLongestText)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return escaped;
}

std::string name_cell(std::string_view text) {
  return fmt::format(R"(<td class="name">{}</td>)", html_text(text));
}
std::string duration_text(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.3g} µs", seconds * 1e6) : fmt::format("{:.2f} ms", seconds * 1e3);
}
std::string value_text(double value) { return std::isnan(value) ? "none" : fmt::format("{:.4g}", value); }

// Bars from left to right. Heights are shares of the chart's.
class BarChart {
 public:
  BarChart(size_t bars, std::string_view label)
      : step_(std::min(kChartWidth / static_cast<double>(bars), kWidestBar)),
        svg_(fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)", kChartLeft + kChartWidth,
                         2 * kChartTop + kChartHeight, label)) {}

  void add_level(double height, std::string_view label) {
    svg_ += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>)",
        kChartLeft, kChartLeft + kChartWidth, y_of(height), kChartLeft - 6, label);
  }

  // `tip` is HTML.
  void add_bar(size_t place, double height, std::string_view style, std::string_view tip) {
    const double top = y_of(std::clamp(height, 0.01, 1.0));
    svg_ += fmt::format(
        R"(<rect class="{}" x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}"><title>{}</title></rect>)",
        style, kChartLeft + step_ * static_cast<double>(place), top, step_ * 0.9, y_of(0) - top, tip);
  }

  std::string finish() const { return svg_ + "</svg>\n"; }

 private:
  static double y_of(double height) { return kChartTop + kChartHeight * (1 - height); }

  double step_;
  std::string svg_;
};

std::string runs_table(std::string_view title, std::span<const Survey::Run> runs) {
  if (runs.empty()) return "";
  std::string html = fmt::format("<details><summary>{}</summary><table><tr><th>run<th>time<th>error", title);
  for (const auto& [index, seconds, error] : runs)
    html += fmt::format("<tr><td>{}<td>{}{}", index, duration_text(seconds), name_cell(error));
  return html + "</table></details>\n";
}

std::string runs_section(const Survey& survey) {
  const double most = std::max(survey.slowest.front().seconds, 1e-9);
  BarChart chart(survey.buckets.size(), "The time of each run");
  for (const double height : {0.0, 0.5, 1.0}) chart.add_level(height, duration_text(most * height));
  for (size_t place = 0; const Survey::Bucket& bucket : survey.buckets) {
    const std::string tip = fmt::format("from run {}: median {}, most {}", bucket.first_run,
                                        duration_text(bucket.median), duration_text(bucket.most));
    chart.add_bar(place, bucket.most / most, "pale", tip);
    chart.add_bar(place++, bucket.median / most, bucket.has_failure ? "bad" : "", tip);
  }
  return fmt::format(
      R"(<h2>Runs</h2><p class="runs">Runs: {}. Failed: {}. As recorded, the median took {}, and the 99th percentile {}.{}</p>{}{}{})",
      survey.runs, survey.failures, duration_text(survey.median), duration_text(survey.p99),
      survey.runs > survey.buckets.size() ? " Each bar shows the median and the slowest of several runs."
                                          : "",
      chart.finish(), runs_table("The slowest runs", survey.slowest),
      runs_table("The first runs that failed", survey.failed));
}

std::string costs_section(const Survey& survey) {
  double total = 0;
  for (const StepCost& cost : survey.costs) total += cost.seconds;
  if (total <= 0) return "";
  std::string html =
      R"(<h2>Costliest nodes</h2><table class="costs"><tr><th>node<th>kernel<th>fused nodes<th>per call<th>share)";
  for (const StepCost& cost :
       std::span(survey.costs).first(std::min(survey.costs.size(), kMostListedCosts))) {
    html += fmt::format(R"(<tr>{}{}<td>{}<td>{}<td><meter value="{:.3f}"></meter> {:.1f}%)",
                        name_cell(cost.node), name_cell(cost.kernel), cost.fused_nodes,
                        duration_text(cost.seconds / static_cast<double>(cost.calls)), cost.seconds / total,
                        100 * cost.seconds / total);
  }
  return html + "</table>\n";
}

double magnitude_of(const Survey::Range& range) { return std::fmax(std::fmax(-range.min, range.max), 0); }

std::string ranges_section(const Survey& survey) {
  const std::span<const Survey::Range> ranges = survey.ranges;
  if (ranges.empty()) return "";
  constexpr double kLeastPower = -4;
  constexpr double kMostPower = 8;
  constexpr double kLargestHalf = 65504;
  const auto height_of = [](double magnitude) {
    return (std::log10(magnitude) - kLeastPower) / (kMostPower - kLeastPower);
  };
  const size_t per_bar = (ranges.size() + 399) / 400;
  BarChart chart((ranges.size() + per_bar - 1) / per_bar, "The largest magnitude after each node");
  for (const double level : {1e-4, 1.0, 1e8}) chart.add_level(height_of(level), value_text(level));
  chart.add_level(height_of(kLargestHalf), "float16 max");
  for (size_t first = 0; first < ranges.size(); first += per_bar) {
    const Survey::Range& worst = *std::ranges::max_element(
        ranges.subspan(first, std::min(per_bar, ranges.size() - first)), {},
        [](const Survey::Range& range) { return std::pair(range.non_finite > 0, magnitude_of(range)); });
    chart.add_bar(first / per_bar, worst.non_finite > 0 ? 1 : height_of(magnitude_of(worst)),
                  worst.non_finite > 0 ? "bad" : "",
                  fmt::format("{}: {} to {}", html_text(survey.graph->nodes[worst.node].name),
                              value_text(worst.min), value_text(worst.max)));
  }
  std::string html = fmt::format(
      "<h2>Value ranges</h2><p>Each bar is the largest magnitude after a node, in the graph's order. A red "
      "one has a NaN "
      R"(or an infinity.</p>{}<details><summary>{} nodes</summary><table class="ranges"><tr><th>node<th>operator<th>least<th>most<th>not finite)",
      chart.finish(),
      ranges.size() > kMostListedRanges ? fmt::format("The first {}", kMostListedRanges) : "All");
  for (const Survey::Range& range : ranges.first(std::min(ranges.size(), kMostListedRanges))) {
    const Node& node = survey.graph->nodes[range.node];
    html += fmt::format(R"(<tr class="{}">{}{}<td>{}<td>{}<td>{})", range.non_finite > 0 ? "bad" : "",
                        name_cell(node.name), name_cell(node.op), value_text(range.min),
                        value_text(range.max), range.non_finite);
  }
  return html + "</table></details>\n";
}

std::string tensor_row(const Survey& survey, std::string_view role, const Node* node, ValueId value) {
  if (value == kNoValue) return "";
  const auto seen = survey.fault->tensors.find(value);
  const bool is_seen = seen != survey.fault->tensors.end();
  const int64_t bad = is_seen ? non_finite_count(seen->second.second) : 0;
  const std::string row = fmt::format(R"(<tr class="{}"><td>{}{}{})", bad > 0 ? "bad" : "", role,
                                      name_cell(node ? fmt::format("{} ({})", node->name, node->op) : ""),
                                      name_cell(survey.graph->values[value].name));
  if (!is_seen) return row + R"(<td colspan="4">not computed)";
  const auto& [type, statistics] = seen->second;
  return row + fmt::format("<td>{}<td>{}<td>{}<td>{}", html_text(to_string(type)), value_text(statistics.min),
                           value_text(statistics.max), bad);
}

std::string fault_section(const Survey& survey) {
  std::string html = "<h2>First bad node</h2>";
  if (!survey.fault) return html + "<p>No node failed or overflowed in any run.</p>\n";
  const Survey::Fault& fault = *survey.fault;
  html += R"(<pre class="fault">)";
  std::istringstream lines(fault.text);
  for (std::string line; std::getline(lines, line);) html += html_text(line) + '\n';
  html += "</pre>";
  if (fault.node == kNoNode) return html;
  const Graph& graph = *survey.graph;
  const Node& bad = graph.nodes[fault.node];
  html += R"(<table class="neighbours"><tr><th><th>node<th>tensor<th>type<th>least<th>most<th>not finite)";
  std::set<ValueId> listed;
  for (const ValueId input : bad.inputs) {
    const auto maker = std::ranges::find_if(
        fault.before, [&](NodeId id) { return std::ranges::count(graph.nodes[id].outputs, input) > 0; });
    if (listed.insert(input).second)
      html +=
          tensor_row(survey, "reads", maker == fault.before.end() ? nullptr : &graph.nodes[*maker], input);
  }
  for (const ValueId output : bad.outputs) html += tensor_row(survey, "<b>writes</b>", &bad, output);
  for (const NodeId id : fault.after) {
    for (const ValueId output : graph.nodes[id].outputs)
      html += tensor_row(survey, "then", &graph.nodes[id], output);
  }
  return html + "</table>\n";
}

Status expect_report_or_nothing(const std::filesystem::path& path) {
  std::error_code absent;
  if (!std::filesystem::exists(path, absent)) return {};
  std::string start(kPageStart.size(), 0);
  if (std::filesystem::is_regular_file(path, absent)) {
    start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
    if (std::filesystem::is_empty(path, absent) || start == kPageStart) return {};
  }
  return invalid("'{}' is not a report, so it is not replaced; name another file", path.string());
}

}  // namespace

Status write_report(const Runtime& runtime, const Trace& trace, const std::filesystem::path& path,
                    const Work& work) {
  CUELIGHT_TRY(expect_report_or_nothing(path));
  CUELIGHT_ASSIGN(const std::vector<ModelRuns> groups, runs_by_model(trace, work));
  std::string html = fmt::format("{}{}", kPageStart, kPageHead);
  for (const ModelRuns& group : groups) {
    CUELIGHT_ASSIGN(const Survey found, survey(runtime, trace, group, work));
    const TracedModel& model = found.model;
    html += fmt::format(
        "<h1>{}</h1><p>Recorded by cuelight {} on {}, with {}. Threads: {}. The costs and ranges come from "
        "replaying {} of its runs.</p>\n",
        html_text(model.name), html_text(model.version), html_text(model.device),
        html_text(model.instruction_set), model.cores, found.sampled_runs);
    html += fault_section(found) + runs_section(found) + costs_section(found) + ranges_section(found);
  }
  if (!trace.early_end().empty())
    html += fmt::format("<p>There are no more runs: {}.</p>\n", html_text(trace.early_end()));
  html += "</body></html>\n";
  return write_file(path, std::array{std::as_bytes(std::span(html))});
}

}  // namespace cuelight::diagnosis
