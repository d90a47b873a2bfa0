@0xa6f2d94c18e7b350;
# What the messages between a client and a worker carry. Tensors go beside a message, as its payload.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("cuelight::wire");

struct Offer {
  # What a worker has for one part.
  epoch @0 :UInt64;  # Drawn when the worker starts, so it tells one worker from another and from its past.
  partId @1 :UInt64;  # The id that a part which comes over this link will have.
  cores @2 :Int32;
  roomBytes @3 :UInt64;  # Under its memory cap, once the parts that this one replaces have gone.
  device @4 :Text;
  instructionSet @5 :Text;
  clockNanos @6 :Int64;
}

struct Part {
  # One worker's share of a model, and where its outputs go.
  name @0 :Text;  # Of the model's file.
  index @1 :UInt32;
  count @2 :UInt32;
  digests @3 :List(Data);  # The SHA-256 of each weight's bytes.
  awaited @4 :UInt32;  # How many parts notify it in each run.
  routes @5 :List(Route);  # To the parts that it notifies. The next part is always among them.
  results @6 :List(Edge);  # To the model's outputs.
  client @7 :UInt64;  # Drawn by each runtime. Its pools and streams are named within it.
  pool @8 :Pool;  # Null for the device's own.
  shard @9 :Shard;  # Null unless the model is sharded. There is then a route, without edges, to each other part.
  model @10 :UInt64;  # Tells the client's models apart.

  struct Shard {
    # What the plan does not say, as in runtime/graph/graph.h.
    nodes @0 :List(NodeShares);
    weights @1 :List(WeightShare);
    sharesMemory @2 :Bool;  # Whether it may, with a worker on its own host.
  }

  struct NodeShares {
    node @0 :UInt32;
    bounds @1 :List(Int64);  # Empty if it has an owner.
    owner @2 :UInt32;
    dividesWeights @3 :Bool;
  }

  struct WeightShare {
    value @0 :UInt32;
    axis @1 :UInt32;
    wholeSize @2 :Int64;
  }

  struct Route {
    part @0 :UInt32;
    address @1 :Text;
    epoch @2 :UInt64;
    partId @3 :UInt64;
    edges @4 :List(Edge);
  }

  struct Edge {
    output @0 :UInt32;  # Of this part.
    port @1 :UInt32;  # At the other end.
  }

  struct Pool {
    id @0 :UInt64;
    streams @1 :UInt32;
    events @2 :UInt32;
  }
}

struct Transfer {
  # One tensor on its way to a port. It is the payload's next tensor, unless only its type goes.
  port @0 :UInt32;
  isKnown @1 :Bool;  # One process would know its data ahead of the run, so the receiver's schedule must too.
  dtype @2 :UInt8;  # 0 unless only its type goes, which is enough for a run that only asks for the schedule.
  shape @3 :List(Int64);
}

struct Share {
  # One shard's share of a tensor.
  pass @0 :UInt64;  # Counts the run's passes through stages from 1. It is 0 for a weight.
  exchange @1 :UInt32;  # Counts the tensors that the pass exchanges, or is the weight's id.
  digest @2 :UInt64;  # Of which tensor that is, and how it is divided.
}

struct MemoryRequest {
  # Asks for memory to write to, if both ends are on one host. Its descriptor is sent with the secret to the abstract
  # Unix socket "cuelight-" and the name in hexadecimal, ahead of the answer on the link.
  name @0 :UInt64;
  secret @1 :UInt64;
}

struct LinkQuestion {
  address @0 :Text;
  sharesMemory @1 :Bool;  # Whether it may.
}

struct LinkCost {
  latencySeconds @0 :Float64;
  bytesPerSecond @1 :Float64;
  sharesMemory @2 :Bool;
}

struct StateSlot {
  # One value of a state tensor, which stays on a worker from the run that makes it until it is forgotten.
  id @0 :UInt64;
  port @1 :UInt32;
  isKnown @2 :Bool;  # As in a Transfer.
}

struct Listener {
  # A subscription that is to see this run.
  subscription @0 :UInt64;
  run @1 :UInt64;  # As that subscriber counts.
}

struct HostedModel {
  # This and what follows are as in actors/workers.h.
  id @0 :UInt64;
  name @1 :Text;
  client @2 :Text;
  part @3 :UInt32;
  parts @4 :UInt32;
  nodes @5 :UInt64;
  weightBytes @6 :UInt64;
  isLoaded @7 :Bool;
  runsEnded @8 :UInt64;
  runsWaiting @9 :UInt64;
  runsInHand @10 :UInt64;
  isShard @11 :Bool;
  keptAs @12 :Text;
  isConnection @13 :Bool;
}

struct ModelSummary {
  # As in ModelInfo, in actors/info.h.
  nodes @0 :UInt64;
  weightBytes @1 :UInt64;
  hasStages @2 :Bool;
}

struct DeviceStatus {
  name @0 :Text;
  instructionSet @1 :Text;
  cores @2 :Int32;
  busyCores @3 :Int32;
  streams @4 :UInt64;
  leasedStreams @5 :UInt64;
  waitingLeases @6 :UInt64;
  waitingLaunches @7 :UInt64;
}

struct WorkerStatus {
  version @0 :Text;
  isDraining @1 :Bool;
  links @2 :UInt64;
  models @3 :List(HostedModel);
  device @4 :DeviceStatus;
  memoryCap @5 :UInt64;
  memoryUsed @6 :UInt64;
  residentBytes @7 :UInt64;
  cachedBytes @8 :UInt64;
  receivedWeightBytes @9 :UInt64;
}
