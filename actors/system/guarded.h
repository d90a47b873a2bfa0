#pragma once

#include <new>
#include <stdexcept>
#include <system_error>

#include "cuelight/messages/result.h"

namespace cuelight {

// Turns what the standard library throws into the Result that `work` returns.
template <class Work>
auto guarded(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return unavailable("out of memory");
  } catch (const std::system_error& error) {
    return unavailable("{}", error.what());
  } catch (const std::exception& error) {
    return failure(ErrorKind::kInternal, "{}", error.what());
  } catch (...) {  // From a user's subscriber.
    return failure(ErrorKind::kInternal, "an exception of an unknown type was thrown");
  }
}

}  // namespace cuelight
