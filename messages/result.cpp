#include "cuelight/messages/result.h"

#include "cuelight/messages/escape.h"

namespace cuelight {

Failure formatted_failure(ErrorKind kind, fmt::string_view format, fmt::format_args arguments) {
  return Failure(Error{kind, escape_controls(fmt::vformat(format, arguments))});
}

Failure within(std::string_view place, const Error& error) {
  Failure placed = failure(error.kind, "{}: {}", place, error.message);
  placed.value().cause = error.cause;
  return placed;
}

}  // namespace cuelight
