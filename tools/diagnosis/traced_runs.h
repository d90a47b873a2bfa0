#pragma once

#include <unordered_map>

#include "diagnosis/work.h"

namespace cuelight::diagnosis {

// The runs of one model, which a trace may hold several times.
struct ModelRuns {
  size_t model = 0;          // The first of those.
  std::vector<size_t> runs;  // Their places in the trace.
};
// In the order of their first runs. It fails if there is none.
Result<std::vector<ModelRuns>> runs_by_model(const Trace& trace, const Work& work);

// Which run went on from which. One does where its states have the hashes that the other left them with.
class Conversations {
 public:
  static Result<Conversations> find(const Trace& trace, std::span<const size_t> runs, const Work& work);

  std::optional<size_t> next(size_t run) const;

 private:
  std::unordered_map<size_t, size_t> next_;
};

// The states that another model has computed, by the run that goes on with them.
using CarriedStates = std::map<size_t, std::vector<NamedTensor>>;
// Moves that run's states into the place of its recorded ones.
void feed_states(CarriedStates& states, size_t run, std::vector<NamedTensor>& inputs);

}  // namespace cuelight::diagnosis
