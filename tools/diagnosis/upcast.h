#pragma once

#include "diagnosis/work.h"

namespace cuelight::diagnosis {

struct Upcast {
  struct Remaining {
    size_t run = 0;
    std::string why;
  };

  std::vector<NodeName> nodes;  // That are float32 now. With none, no file is written.
  size_t node_count = 0;        // Of the recorded model.
  size_t runs = 0;
  size_t verified_runs = 0;            // In which the new model, rounding after each node, has no overflow.
  std::optional<Remaining> remaining;  // The first of the others.
};

// Writes the trace's model as ONNX, with those nodes in float32 that overflow in float16 on its runs. The
// file must not exist.
Result<Upcast> upcast(const Runtime& runtime, const Trace& trace, const std::filesystem::path& path,
                      const Work& work);

}  // namespace cuelight::diagnosis
