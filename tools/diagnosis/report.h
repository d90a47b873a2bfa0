#pragma once

#include "diagnosis/work.h"

namespace cuelight::diagnosis {

// Writes one HTML file, which has no script and loads nothing. It replaces only an earlier report.
Status write_report(const Runtime& runtime, const Trace& trace, const std::filesystem::path& path,
                    const Work& work);

}  // namespace cuelight::diagnosis
