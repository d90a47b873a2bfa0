@0xe94c2b7a61d5f038;
# A trace file is a 64-byte header and then records, end to end. All numbers are little-endian.
#
#    0  "CUELTRCE"
#    8  UInt64  format version
#   16  UInt64  size of the file, brought up to date after each record
#   24  zeros
#   56  UInt64  XXH3-64 of the 56 bytes before
#
# A file that is shorter than its header says has been cut, even if it ends between two records. One that is
# longer was being written, and its whole records count.
#
# A record is a 64-byte head, one flat message, and its blobs. The message and each blob are followed by zeros
# up to a multiple of 64 bytes, so tensors are used where they lie. Blobs stay out of the message because
# Cap'n Proto's Data ends at 512 MiB. The head:
#
#    0  UInt64  the message's type: 1 Model, 2 Schedule (of plan.capnp), 3 Run
#    8  UInt64  size of the message, with its zeros
#   16  UInt64  size of the blobs, with their zeros
#   24  UInt64  XXH3-64 of the message, with its zeros
#   32  zeros
#   56  UInt64  XXH3-64 of the 56 bytes before, seeded with the head's offset in the file
#
# So a reader steps from head to head without touching the rest, and knows sizes that were changed from sizes
# that reach past a cut.
#
# Schedules and runs belong to the last Model before them. A Schedule has no blobs, and stands before the first
# run that used it. It may come again.

using Cxx = import "/capnp/c++.capnp";
using Protocol = import "protocol.capnp";
$Cxx.namespace("cuelight::traced");

struct Model {
  # Its one blob is a plan file, which has a checksum of its own, and no schedules.
  name @0 :Text;  # Of the file that it was loaded from, without its extension.
  device @1 :Text;
  instructionSet @2 :Text;  # With the version, it decides the bits.
  version @3 :Text;  # Of cuelight.
  cores @4 :Int32;
  states @5 :List(State);  # A run records their values like any other inputs and outputs.

  struct State {
    input @0 :Text;
    output @1 :Text;
    outputIndex @2 :UInt32;  # Into a run's `outputHashes`.
  }
}

struct Run {
  # Its blobs are the inputs' elements, row-major, in the order of `inputs`. Strings are as in docs/links.md.
  number @0 :UInt64;  # From 0, counting the model's runs since the recorder was attached.
  nanoseconds @1 :UInt64;
  fault @2 :Protocol.Fault;  # Null if it succeeded.
  schedule @3 :UInt64;
  # The checksum of its Schedule's message. 0 if it failed for want of one, or if it ran on workers, each of
  # which schedules its own part.
  inputs @4 :List(Input);
  outputHashes @5 :List(UInt64);  # Made like an input's, in the order of the model's outputs. None if it failed.
  launchOrder @6 :List(UInt32);  # Indices into the schedule's launches, as they got their cores. None without one.
  messages @7 :List(Delivery);  # In an order that respects cause and effect.
  startNanoseconds @8 :UInt64;  # Since the recorder was attached, and at least 1. 0 if that is not known.

  struct Input {
    name @0 :Text;
    dtype @1 :UInt8;  # As in ONNX's TensorProto, or one of the five further numbers in docs/links.md.
    shape @2 :List(Int64);
    hash @3 :UInt64;  # XXH3-64 of the elements, seeded with XXH3-64 of the type as text: "float32[1,3]".
    isKnown @4 :Bool;  # An earlier part of a model had computed it ahead of the run, so a replay takes it as known.
  }

  struct Delivery {
    actor @0 :Text;  # That received it. One on a worker is named with that worker.
    frame @1 :Data;  # One flat Message of protocol.capnp.
  }
}
