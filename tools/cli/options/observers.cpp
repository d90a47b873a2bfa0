#include "options/observers.h"

#include <cstdio>

namespace cuelight::cli {

Result<FilesInUse> with_observers_files(FilesInUse files, const ObserverArguments& arguments) {
  files.add(arguments.dump_configuration);
  CUELIGHT_TRY(files.expect_unused("--record", arguments.trace));
  files.add(arguments.trace);
  CUELIGHT_TRY(files.expect_unused("--profile", arguments.profile));
  files.add(arguments.profile);
  return files;
}

std::string numbered_path(const std::string& path, size_t number) {
  if (path.empty() || number == 0) return path;
  std::filesystem::path numbered = path;
  return numbered.replace_extension(fmt::format("{}{}", number, numbered.extension().string()));
}

Status check_before_watching(const ObserverArguments& arguments) {
  CUELIGHT_TRY(with_observers_files({}, arguments));
  if (!arguments.dump_configuration.empty()) CUELIGHT_TRY(make_dump(arguments.dump_configuration));
  return {};
}

Status Observers::attach(const Model& model, const ObserverArguments& arguments) {
  if (arguments.is_any()) interrupts_.emplace();
  return attach(std::bind_front(&Model::attach, &model), fmt::format("the model '{}'", model.info().name),
                arguments);
}

Status Observers::attach(const Watcher::Attach& attach, const std::string& model_text,
                         const ObserverArguments& arguments) {
  arguments_ = arguments;
  // The one that may refuse the model comes first, so that the others have written nothing by then.
  if (!arguments_.dump_configuration.empty()) {
    CUELIGHT_ASSIGN(const std::shared_ptr<Dump> dump, make_dump(arguments_.dump_configuration));
    CUELIGHT_TRY(subscribe(attach, dump));
    dumps_.push_back(dump);
    flush();
    if (dump->summary().selects_nothing) {
      print_error(fmt::format(
          "warning: no entry of the dump_list in '{}' is for {}; a model_name is the graph's name "
          "or the file's stem",
          arguments_.dump_configuration, model_text));
    }
  }
  if (!arguments_.dump_folder.empty())
    CUELIGHT_TRY(subscribe(attach, dumps_.emplace_back(make_dump_of_outputs(arguments_.dump_folder))));
  if (!arguments_.overflow_check.empty()) {
    check_ = make_overflow_check(arguments_.overflow_check == "fast" ? Interest::Scan::kSteps
                                                                     : Interest::Scan::kNodes);
    CUELIGHT_TRY(subscribe(attach, check_));
  }
  if (!arguments_.trace.empty()) CUELIGHT_TRY(subscribe(attach, recorder_ = make_recorder(arguments_.trace)));
  if (!arguments_.profile.empty())
    CUELIGHT_TRY(subscribe(attach, profile_ = make_profile(arguments_.profile)));
  return {};
}

Status Observers::subscribe(const Watcher::Attach& attach, std::shared_ptr<Subscriber> subscriber) {
  const Subscriber* key = subscriber.get();
  CUELIGHT_ASSIGN(Subscription subscription, attach(std::move(subscriber)));
  subscriptions_.emplace(key, std::move(subscription));
  return {};
}

void Observers::flush() const {
  for (const auto& [subscriber, subscription] : subscriptions_) std::ignore = subscription.flush();
}

bool Observers::unsubscribe(const Subscriber* subscriber, Observations& seen) {
  const auto entry = subscriptions_.extract(subscriber);
  if (!entry) return false;
  const Status status = entry.mapped().detach();
  if (!status) seen.errors.push_back(status.error());
  return status.has_value();
}

void Observers::detach(Observations& seen) {
  if (subscriptions_.empty()) return;
  seen.is_observed = true;
  // Both kinds of check may be on. They find the same, except where one is the fast one or has failed.
  std::vector<Overflow> overflows;
  const auto take_if_fuller = [&](std::vector<Overflow> found, bool is_complete) {
    if (found.size() > overflows.size()) overflows = std::move(found);
    seen.is_checked |= is_complete;
  };
  if (check_) {
    const bool is_complete = unsubscribe(check_.get(), seen);
    take_if_fuller(check_->origins(), is_complete);
  }
  for (const std::shared_ptr<Dump>& dump : dumps_) {
    const bool is_complete = unsubscribe(dump.get(), seen);
    const DumpSummary& summary = seen.dumps.emplace_back(dump->summary());
    if (summary.checks_overflow) take_if_fuller(summary.overflows, is_complete);
  }
  seen.overflows.insert(seen.overflows.end(), overflows.begin(), overflows.end());
  if (unsubscribe(recorder_.get(), seen)) seen.trace = arguments_.trace;
  if (unsubscribe(profile_.get(), seen)) seen.profiles.push_back({arguments_.profile, profile_->costs()});

  if (cancel().stop_requested()) {
    std::fflush(stdout);
    std::fputs(seen.files_text().c_str(), stderr);
    if (const Result<Exit> exit = seen.conclude({}); !exit) print_error(exit.error().message);
  }
  interrupts_.reset();
}

}  // namespace cuelight::cli
