@0xc58d3e71b02a9f46;
# What a subscriber wants and is told, where it is in another process.
#
# Nodes and values are named by their places in a graph that both ends hold. Times are nanoseconds of the writer's
# steady clock. Tensors go beside the message, as its payload.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cuelight::wire");

struct Interest {
  nodes @0 :List(Wish);  # By rising node.
  runs @1 :List(RunRange);  # In which `nodes` are wanted. Empty is all.
  scan @2 :Scan;  # For NaN and infinities.
  failures @3 :Bool;
  timeline @4 :Bool;
  record @5 :Record;
  recordsTensors @6 :Bool;  # Else a record has only the messages.

  struct Wish {
    node @0 :UInt32;
    inputs @1 :List(Bool);  # By slot; slots past the end are not wanted.
    outputs @2 :List(Bool);
    watched @3 :List(UInt32);  # Values to be read again after this node, if they are live then.
  }

  struct RunRange {
    first @0 :UInt64;
    last @1 :UInt64;  # Included.
  }

  enum Scan {
    none @0;
    steps @1;  # What steps write. After a hit, the step's nodes.
    nodes @2;  # Every node's outputs, also those that fusion removed.
  }

  enum Record {
    never @0;
    onFailure @1;
    always @2;
  }
}

struct Outline {
  # A schedule in the user's terms. Steps and launches are named by their places in its lists.
  outputTypes @0 :List(Type);
  steps @1 :List(Step);
  launches @2 :List(Launch);
  events @3 :List(Event);
  streams @4 :UInt32;
  reservedCores @5 :Int32;  # What a run must reserve first, if its super kernels wait in memory.
  workBytes @6 :UInt64;  # The arena of one run.

  struct Type {
    dtype @0 :UInt8;  # As in ONNX's TensorProto.
    shape @1 :List(Int64);
  }

  struct Step {
    name @0 :Text;  # Of its main node, or for a step that only moves data of the tensor.
    kernel @1 :Text;
    nodes @2 :List(Text);  # The ONNX nodes that it covers.
    inputs @3 :List(Text);  # Tensor names; weights are left out.
    outputs @4 :List(Text);
    after @5 :List(UInt32);  # The steps whose outputs it reads.
    stream @6 :UInt32;
    task @7 :UInt32;  # Its place on that stream.
    launch @8 :UInt32;
    cores @9 :Int32;
    part @10 :UInt32;  # Of the model, on a cluster.
    stage @11 :UInt32;
    device @12 :Text;  # "cpu" also for a step that a GPU has no kernel for.
    exchange @13 :UInt32;  # Counts from 1 the tensors that shards exchange. 0 for any other step.
    sentBytes @14 :UInt64;  # To each receiver.
  }

  struct Launch {
    scope @0 :Text;  # Empty for a step that is in none.
    steps @1 :List(UInt32);
    streams @2 :List(UInt32);
    cores @3 :Int32;
    cut @4 :Text;  # Why it is apart from the scope's piece before it, as one word; else empty.
    cutDetail @5 :Text;  # The same as a sentence.
  }

  struct Event {
    afterStep @0 :UInt32;
    waits @1 :List(Wait);
  }

  struct Wait {
    step @0 :UInt32;
    inMemory @1 :Bool;  # Inside a super kernel, which keeps its cores meanwhile.
  }
}

struct Report {
  # One call of a subscriber. The reports of one subscription are read in the order in which they were written.
  run @0 :UInt64;  # From 0, counting the runs since the subscriber was attached.

  union {
    inputIsNotFinite @1 :Operand;  # Its slot is the input's place among the model's. The payload is its tensor.
    nodeRan @2 :Node;
    runEnded @3 :Run;
  }

  struct Operand {
    slot @0 :UInt32;  # Of the node; for a watched tensor, of the node that made it.
    value @1 :UInt32;
    isConstant @2 :Bool;  # A weight, or computed from weights and shapes before the run.
  }

  struct Node {
    # The payload is the tensors of `inputs`, `outputs` and `watched`, in that order.
    cause @0 :Cause;
    node @1 :UInt32;
    hasPlace @2 :Bool;  # Whether `stream` and `task` count. Not for a node that is known before any step.
    stream @3 :UInt32;
    task @4 :UInt32;
    inputs @5 :List(Operand);  # By rising slot.
    outputs @6 :List(Operand);  # Likewise.
    watched @7 :List(Operand);
    error @8 :Text;  # If it failed.
    isElementwise @9 :Bool;  # Then all inputs are here, and broadcast to the one output.
    worker @10 :Text;  # "HOST:PORT", if the node ran in a process other than the writer's.
    iteration @11 :List(Int64);  # Of each loop that the node is in, the outermost first.
    device @12 :Text;  # That computed it, unless it is known before any step.

    enum Cause {
      wished @0;
      nonFinite @1;
      failed @2;
    }
  }

  struct Run {
    # The payload is the tensors of `inputs`.
    fault @0 :Fault;  # Null if it succeeded.
    begin @1 :Int64;
    end @2 :Int64;
    parts @3 :List(Part);

    isRecorded @4 :Bool;  # Whether the rest is filled in.
    inputs @5 :List(Text);  # Their names.
    knownInputs @6 :List(Bool);  # Beside `inputs`, or empty: whether an earlier part had computed it ahead of the run.
    outputHashes @7 :List(UInt64);
    launchOrder @8 :List(UInt32);
    messages @9 :List(Delivery);  # In an order that respects cause and effect.
  }

  struct Fault {
    kind @0 :UInt16;  # An ErrorKind.
    message @1 :Text;
  }

  struct Part {
    # What one process did for a run.
    worker @0 :Text;  # "HOST:PORT"; empty for the process that has the model.
    begin @1 :Int64;  # When it had all its inputs.
    end @2 :Int64;
    schedule :union {
      none @3 :Void;
      fresh @4 :Outline;
      same @5 :Void;  # As the subscription's last fresh one.
      earlier @9 :UInt32;  # As that part's of this run.
    }
    timeline @6 :List(StepTime);  # The steps that ran, by rising index.
    sources @7 :List(Source);
    stage @8 :Int32 = -1;  # In a model that has stages, the one that this is a pass through.
  }

  struct StepTime {
    step @0 :UInt32;  # Into the part's schedule.
    node @1 :UInt32;  # Its main node; all ones for a step that only moves data.
    stream @2 :UInt32;
    task @3 :UInt32;
    begin @4 :Int64;  # After its waits.
    end @5 :Int64;
  }

  struct Source {
    part @0 :UInt32;  # An earlier one of the run's, which sent tensors to this one.
    bytes @1 :UInt64;
  }

  struct Delivery {
    actor @0 :Text;  # That received it.
    frame @1 :Data;  # One flat Message of protocol.capnp.
  }
}
