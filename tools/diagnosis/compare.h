#pragma once

#include "diagnosis/inspection.h"

namespace cuelight::diagnosis {

// Runs an ONNX file in another runtime. The outputs have their names.
using ForeignRun = std::function<Result<std::vector<NamedTensor>>(const Inputs&)>;
using ForeignLoad = std::function<Result<ForeignRun>(const std::filesystem::path&)>;

// What the recorded model is compared with.
struct OtherSide {
  Runtime runtime;
  std::filesystem::path model;  // Empty for the recorded one.
  ModelOptions options;
  ForeignLoad foreign;  // If set, it computes in cuelight's place.

  Result<Model> load(const Trace& trace, size_t traced_model) const;
  // The recorded inputs by its names and in its types of floats, less those that it lacks.
  Result<Inputs> adapt(const Inputs& inputs, const ModelInfo& recorded, const ModelInfo& own) const;
};

struct Comparison {
  struct Failed {
    size_t run = 0;
    std::string detail;
  };

  size_t runs = 0;
  size_t differing = 0;                   // Beyond the tolerance, or in their outcome.
  size_t not_as_recorded = 0;             // Runs in which the recorded model itself gave other bits here.
  std::vector<TensorDifference> outputs;  // For each that both have, its run with the largest distance.
  std::vector<std::string> unmatched;     // Inputs and outputs that only one has.
  std::optional<Failed> failed;           // The first run whose outcomes differ.

  // Inside the worst run, among the tensors that have the same name on both sides. The nodes are the other's.
  std::optional<size_t> worst_run;
  size_t matched_tensors = 0;
  std::optional<TensorDifference> first;
  std::optional<TensorDifference> largest_jump;  // Its distance is furthest above any before it.
  double distance_before_jump = 0;

  // Medians over the runs.
  double seconds = 0;
  double other_seconds = 0;
  double time_ratio = 0;
};

// A trace holds no outputs, so `runtime` computes the recorded model's again. States follow their
// conversations on the other side.
Result<Comparison> compare(const Runtime& runtime, const Trace& trace, const OtherSide& other,
                           double tolerance, const Work& work);

}  // namespace cuelight::diagnosis
