#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

namespace cuelight {

// Sorted by what the caller can do about it.
enum class ErrorKind : uint16_t {
  kInvalid,      // Mend the file, input or option that the message names.
  kUnsupported,  // The model is valid, but this version cannot run it.
  kUnavailable,  // Memory, a disk or a device gave out; the same call may work later.
  kTimedOut,
  kCancelled,
  kInternal,  // A fault in cuelight.
};

// What is at fault, for callers that sort errors more finely. It does not cross links.
enum class ErrorCause : uint8_t {
  kOther,
  kMissingModel,  // There is no file at the model's path.
  kModelFormat,   // Its bytes are not those of an ONNX model.
  kModelGraph,    // They are, but its graph cannot be read.
  kArgument,      // A run's inputs or output buffers do not fit the model.
};

struct Error {
  ErrorKind kind = ErrorKind::kInternal;
  std::string message;
  ErrorCause cause = ErrorCause::kOther;
};

template <class T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;
using Failure = tl::unexpected<Error>;

Failure formatted_failure(ErrorKind kind, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
Failure failure(ErrorKind kind, fmt::format_string<Args...> format, Args&&... arguments) {
  return formatted_failure(kind, format, fmt::make_format_args(arguments...));
}

template <class... Args>
Failure invalid(fmt::format_string<Args...> format, Args&&... arguments) {
  return formatted_failure(ErrorKind::kInvalid, format, fmt::make_format_args(arguments...));
}

template <class... Args>
Failure unsupported(fmt::format_string<Args...> format, Args&&... arguments) {
  return formatted_failure(ErrorKind::kUnsupported, format, fmt::make_format_args(arguments...));
}

template <class... Args>
Failure unavailable(fmt::format_string<Args...> format, Args&&... arguments) {
  return formatted_failure(ErrorKind::kUnavailable, format, fmt::make_format_args(arguments...));
}

// The same error, as "<place>: <message>".
Failure within(std::string_view place, const Error& error);

// An error keeps the cause that it has.
template <class T>
Result<T> caused_by(ErrorCause cause, Result<T> result) {
  if (!result && result.error().cause == ErrorCause::kOther) result.error().cause = cause;
  return result;
}

}  // namespace cuelight

#define CUELIGHT_JOIN_INNER(a, b) a##b
#define CUELIGHT_JOIN(a, b) CUELIGHT_JOIN_INNER(a, b)

// Returns the error of a Result to the caller.
#define CUELIGHT_TRY(...)                                                                         \
  do {                                                                                            \
    if (auto tried = (__VA_ARGS__); !tried) return ::cuelight::Failure(std::move(tried.error())); \
  } while (false)

// CUELIGHT_ASSIGN(const Shape shape, broadcast(a, b)) declares `shape`, or returns the error.
// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define CUELIGHT_ASSIGN_VIA(result, target, ...)                      \
  auto result = (__VA_ARGS__);                                        \
  if (!result) return ::cuelight::Failure(std::move(result.error())); \
  target = std::move(*result)
// NOLINTEND(bugprone-macro-parentheses)
#define CUELIGHT_ASSIGN(target, ...) \
  CUELIGHT_ASSIGN_VIA(CUELIGHT_JOIN(assigned_, __COUNTER__), target, __VA_ARGS__)
