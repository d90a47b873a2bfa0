@0xb7e5c19a40d86f23;
# A plan file is a 64-byte header, one flat Plan message, zeros up to a multiple of 64 bytes, and the weights.
# The header, little-endian:
#
#    0  "CUELPLAN"
#    8  UInt64  format version
#   16  UInt64  size of the file
#   24  UInt64  size of the message
#   32  zeros
#   56  UInt64  XXH3-64 of the file without these 8 bytes
#
# Ids are indices into the lists here; 0xffffffff is an omitted value.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cuelight::stored");

struct Plan {
  graph @0 :Graph;
  fuse @1 :Bool;
  schedules @2 :List(Schedule);  # For the shapes that were known when it was compiled.
  scheduling @3 :Scheduling;
  gears @4 :List(Gear);  # If there are any, the model takes no other shapes.
  roundEachNode @5 :Bool = true;  # Of 16-bit floats. Version 1 lacks this field, and always did.
  bfloat16Products @6 :Bool;  # Products with float32 weights may round their operands.
}

struct Gear {
  inputs @0 :List(Input);  # One for each of the graph's.

  struct Input {
    shape @0 :List(Int64);  # Null where the gear leaves it open.
  }
}

struct Scheduling {
  streams @0 :Int32;  # 0 leaves it to the cost model.
  superKernels @1 :Bool;
  scopes @2 :List(Scope);
  strictChecks @3 :List(StrictCheck);
  coreLimits @4 :List(CoreLimit);

  struct Scope {
    name @0 :Text;
    pattern @1 :Text;
  }

  struct StrictCheck {
    scope @0 :Text;  # Empty for all.
    aborts @1 :Bool;  # Or else bypasses.
  }

  struct CoreLimit {
    pattern @0 :Text;
    cores @1 :Int32;
  }
}

struct Graph {
  # The model's own nodes, less those that only computed constants. Nothing here is fused or packed.
  name @0 :Text;
  values @1 :List(Value);
  nodes @2 :List(Node);  # In topological order.
  inputs @3 :List(Port);
  outputs @4 :List(Port);
  metadata @5 :List(Entry);

  struct Entry {
    key @0 :Text;
    value @1 :Text;
  }
}

struct Tensor {
  dtype @0 :UInt8;  # As in ONNX's TensorProto; 252 and 253 are an unrounded float16 and bfloat16, stored as float32.
  shape @1 :List(Int64);
  offset @2 :UInt64;  # From the start of the weights; a multiple of 64. Strings are laid out as in docs/links.md.
}

struct Value {
  name @0 :Text;
  constant @1 :Tensor;  # For an input, its default.
  decidesShape @2 :Bool;  # Schedules depend on its data.
}

struct Node {
  name @0 :Text;
  op @1 :Text;
  opset @2 :Int32;
  inputs @3 :List(UInt32);
  outputs @4 :List(UInt32);
  attributes @5 :List(Attribute);
  bodies @6 :List(Body);  # Their outputs follow its own inputs in `inputs`.
  within @7 :UInt32;  # The id of the body that it is in; 0 is the main graph.
  stage @8 :UInt32 = 1;  # Within that graph. Devices compute the odd ones.

  struct Body {
    id @0 :UInt32;
    name @1 :Text;  # Of the attribute, such as "then_branch".
    inputs @2 :List(UInt32);  # For a body that repeats, the first counts the iterations.
    outputs @3 :List(Port);
  }
}

struct Attribute {
  name @0 :Text;
  union {
    integer @1 :Int64;
    real @2 :Float32;
    text @3 :Text;
    integers @4 :List(Int64);
    reals @5 :List(Float32);
    texts @6 :List(Text);
    tensor @7 :Tensor;
  }
}

struct Port {
  value @0 :UInt32;
  dtype @1 :UInt8;  # 0 where the model does not say.
  dims @2 :List(Dim);  # Null where the rank is open.
  hasDefault @3 :Bool;
  isSequence @4 :Bool;  # Of such tensors.
  isOptional @5 :Bool;
  isInternal @6 :Bool;  # It passes, unrounded, between the parts of a model.
  mapKeys @7 :UInt8;  # Their element type, for a map or a sequence of maps, and else 0. `dtype` is then the values'.

  struct Dim {
    min @0 :Int64;
    max @1 :Int64;
    symbol @2 :Text;
  }
}

struct Schedule {
  # A reader derives the steps from the graph. It uses this only if they have the same digest and its device
  # has as many cores, and otherwise schedules them again.
  programDigest @0 :UInt64;
  deviceCores @1 :Int32;
  tasks @2 :List(Task);  # One for each step. A stream, and a launch, runs its steps in this order.
  launches @3 :List(Launch);
  streamCount @4 :UInt32;
  offsets @5 :List(UInt64);  # One for each buffer.
  arenaBytes @6 :UInt64;

  struct Task {
    stream @0 :UInt32;
    launch @1 :UInt32;
    cores @2 :Int32;
    waits @3 :List(UInt32);  # Steps on other streams that must have ended. Each is an event.
  }

  struct Launch {
    scope @0 :Text;  # That it is, or is a piece of. Empty for a step in none.
    cut @1 :Cut;  # Why it is apart from the scope's piece before it.
    obstacle @2 :UInt32;  # The step to blame for an obstacle or a bypass.

    enum Cut {
      none @0;
      obstacle @1;
      bypass @2;
      deadlock @3;
      width @4;
      length @5;
    }
  }
}
