#pragma once

#include "diagnosis/compare.h"

namespace cuelight::diagnosis {

// The failure to keep. With none of the first three, it is the run's error.
struct ReduceOptions {
  bool checks_overflow = false;
  // Then the nodes come from the other side, and the recorded model gives the inputs and the expected
  // outputs.
  bool compares = false;
  std::function<Result<bool>(const std::filesystem::path& folder)> test;  // Whether a case still shows it.
  double tolerance = kDefaultDiffTolerance;
  std::optional<size_t> run;  // Unless given, the first that shows it, or the worst of a comparison.
};

struct Reduction {
  size_t run = 0;
  std::string failure;  // For a person.
  size_t nodes_before = 0;
  std::vector<NodeName> nodes;
  size_t trials = 0;
  bool has_expected_outputs = false;
  std::string options;  // Those of the command line that the case must be run with.
};

// Writes the fewest nodes that it finds to show the failure, in ONNX's test layout. The folder must be
// missing or empty. `subject` is what fails; `runtime` computes the recorded model for a comparison.
Result<Reduction> reduce(const Runtime& runtime, const Trace& trace, const OtherSide& subject,
                         const ReduceOptions& options, const std::filesystem::path& folder, const Work& work);

}  // namespace cuelight::diagnosis
