#pragma once

#include "server/byte_budget.h"
#include "server/models/repository.h"

namespace cuelight::server {

// The protocol's calls, whichever transport they come by.
class Service {
 public:
  Service(const ServerOptions& options, Repository& repository, ByteBudget& budget)
      : options_(options), repository_(repository), budget_(budget) {}

  const ServerOptions& options() const { return options_; }
  const Repository& repository() const { return repository_; }
  ByteBudget& budget() const { return budget_; }

  bool is_ready() const { return repository_.has_started() && !is_draining_; }
  void begin_drain() { is_draining_ = true; }
  static inference::ServerMetadata metadata();
  Result<inference::ModelMetadata> metadata(std::string_view name, std::string_view version) const;
  Result<inference::ModelConfig> config(std::string_view name, std::string_view version) const;
  // An empty name or version is all.
  Result<inference::StatisticsList> statistics(std::string_view name, std::string_view version) const;
  inference::Index index(bool only_ready) const;
  // Loads or unloads a model of the repository. `done` is called once, on any thread.
  void change(std::string name, bool is_wanted, std::span<const std::string> parameters,
              const std::function<void(Status)>& done) const;

 private:
  const ServerOptions& options_;
  Repository& repository_;
  ByteBudget& budget_;
  std::atomic<bool> is_draining_ = false;
};

}  // namespace cuelight::server
