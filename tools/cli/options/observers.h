#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuelight/actors/workers.h"
#include "output/files_in_use.h"
#include "output/observations.h"
#include "output/terminal.h"

namespace cuelight::cli {

// Each is empty unless its option was given.
struct ObserverArguments {
  std::string dump_configuration;
  std::string dump_folder;
  std::string overflow_check;  // "all" or "fast"
  std::string profile;
  std::string trace;

  bool is_any() const {
    return !(dump_configuration + dump_folder + overflow_check + profile + trace).empty();
  }
};

// A profile is of one model, so later ones need other names: p.json, p.1.json. An empty path stays empty.
std::string numbered_path(const std::string& path, size_t number);

// Gives `files` with those of the observers, which may write to none of the others.
Result<FilesInUse> with_observers_files(FilesInUse files, const ObserverArguments& arguments);

// Finds what is wrong whichever model comes, as the first may be long in coming.
Status check_before_watching(const ObserverArguments& arguments);

// The subscribers that the command line asks for, on one model. From attach() to detach(), Ctrl-C and SIGTERM
// cancel the runs, and end the process only once the subscribers' files are whole.
class Observers {
 public:
  Status attach(const Model& model, const ObserverArguments& arguments);
  // On a worker's model. This leaves signals to the caller.
  Status attach(const Watcher::Attach& attach, const std::string& model_text,
                const ObserverArguments& arguments);
  // For RunOptions::cancel.
  std::stop_token cancel() const { return interrupts_ ? interrupts_->token() : std::stop_token(); }
  // Waits until they have caught up. Their errors are left to detach().
  void flush() const;
  // Adds what they found and wrote to `seen`.
  void detach(Observations& seen);

 private:
  Status subscribe(const Watcher::Attach& attach, std::shared_ptr<Subscriber> subscriber);
  // Whether it had no error. One that was not asked for counts as failed.
  bool unsubscribe(const Subscriber* subscriber, Observations& seen);

  ObserverArguments arguments_;
  std::optional<CancellingInterrupts> interrupts_;  // Outlives the subscriptions.
  std::vector<std::shared_ptr<Dump>> dumps_;
  std::shared_ptr<OverflowCheck> check_;
  std::shared_ptr<Profile> profile_;
  std::shared_ptr<Subscriber> recorder_;
  std::map<const Subscriber*, Subscription> subscriptions_;
};

}  // namespace cuelight::cli
