#include "cuelight/dump/files/statistics_csv.h"

#include <cmath>

#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

constexpr std::string_view kLowerCaseLetters = "abcdefghijklmnopqrstuvwxyz";
constexpr std::array<std::string_view, 5> kValueWords = {"true", "false", "nan", "inf", "infinity"};
constexpr std::array<std::string_view, 12> kMonthNames = {"january",   "february", "march",    "april",
                                                          "may",       "june",     "july",     "august",
                                                          "september", "october",  "november", "december"};

// Whether a spreadsheet could take it for a formula, a number, a date or a truth value, even in quotes.
bool spreadsheet_may_convert(std::string name) {
  if (name.empty()) return false;
  for (char& letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  const std::string_view word = std::string_view(name).substr(0, name.find_first_not_of(kLowerCaseLetters));
  if (word.empty()) {
    // Chinese characters are safe. Other symbols include currencies, and full-width digits and signs.
    const auto lead = static_cast<uint8_t>(name[0]);
    return lead != '/' && lead != '_' && (lead < 0xe4 || lead > 0xe9);
  }
  if (std::ranges::count(kValueWords, name) > 0) return true;
  const bool is_month = word.size() >= 3 && std::ranges::any_of(kMonthNames, [&](std::string_view month) {
                          return month.starts_with(word);
                        });
  return is_month && name.find_first_of(kLowerCaseLetters, word.size()) == std::string::npos;
}

std::string csv_text(std::string_view name) {
  const std::string shown = printable(name, name.size());
  std::string cell = spreadsheet_may_convert(shown) ? "\"'" : "\"";
  for (const char letter : shown) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string csv_statistic(const TensorStatistics& statistics, Statistic which) {
  const auto real = [](double value) { return std::isnan(value) ? "" : fmt::format("{}", value); };
  switch (which) {
    case Statistic::kMax:
      return real(statistics.max);
    case Statistic::kMin:
      return real(statistics.min);
    case Statistic::kAvg:
      return real(statistics.mean);
    case Statistic::kL2norm:
      return real(statistics.l2norm);
    case Statistic::kNan:
      return std::to_string(statistics.nans);
    case Statistic::kNegativeInf:
      return std::to_string(statistics.negative_infinities);
    case Statistic::kPositiveInf:
      return std::to_string(statistics.positive_infinities);
  }
  return {};
}

}  // namespace

std::string statistics_heading(std::span<const Statistic> chosen) {
  std::string line = "run,node,op,tensor,slot,after,device,stream,task,dtype,shape,count";
  for (const Statistic statistic : chosen)
    line += fmt::format(",{}", kStatisticNames[static_cast<size_t>(statistic)]);
  return line + ",iteration,element\n";
}

std::string statistics_row(const DumpedTensor& dumped, std::span<const Statistic> chosen) {
  std::string line =
      fmt::format("{},{},{},{},{},{},{},{},{},\"{}\",{}", dumped.run, csv_text(dumped.node.name),
                  csv_text(dumped.node.op), csv_text(dumped.name), to_string(dumped.slot),
                  dumped.after ? csv_text(dumped.after->name) : "", csv_text(dumped.device),
                  dumped.place ? fmt::format("{},{}", dumped.place->stream, dumped.place->task) : ",",
                  name_of(dumped.tensor.dtype()), to_string(dumped.tensor.shape()), dumped.tensor.size());
  const TensorStatistics statistics = measure_tensor(dumped.tensor);
  for (const Statistic statistic : chosen) line += ',' + csv_statistic(statistics, statistic);
  line += dumped.iteration.empty() ? "," : fmt::format(",\"{}\"", to_string(dumped.iteration));
  return line + fmt::format(",{}\n", dumped.element ? std::to_string(*dumped.element) : "");
}

}  // namespace cuelight
