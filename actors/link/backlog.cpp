#include "cuelight/actors/link/backlog.h"

#include "cuelight/actors/system/services.h"

namespace cuelight {

void Backlog::count(Payload& payload) const {
  size_t size = 0;
  for (const Tensor& tensor : payload.tensors) size += tensor.bytes().size();
  if (size == 0) return;
  *bytes_ += size;
  payload.on_end = [size, bytes = bytes_, owner = owner_] {
    const size_t before = bytes->fetch_sub(size);
    if (before >= kMostBytes && before - size < kMostBytes) owner.send(check_deadlines_frame());
  };
}

}  // namespace cuelight
