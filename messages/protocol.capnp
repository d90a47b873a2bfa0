@0xd3a1f0c47b9e2a61;
# What actors say to each other. Every message is one Message, in one Frame.

using Cxx = import "/capnp/c++.capnp";
using Cluster = import "cluster.capnp";
using Reports = import "report.capnp";
using Tasks = import "task_graph.capnp";
$Cxx.namespace("cuelight::wire");

struct Fault {
  kind @0 :UInt16;  # An ErrorKind.
  message @1 :Text;
}

struct Message {
  run @0 :UInt64;  # The run that this is about. Unique in a runtime; 0 where it is about none.
  remote @45 :Remote;  # Across a link, in place of what is attached inside a process.

  struct Remote {
    attempt @0 :UInt64;  # In place of `run`. It rises with each submit on a link, and a retry has new links.
    passages @1 :List(Cluster.Transfer) $Cxx.name("transfers");
    usedNanos @2 :UInt64;  # Of the run's timeout.
    listeners @3 :List(Cluster.Listener);  # Of a submit.
    berth @4 :UInt64 $Cxx.name("partId");  # For a watcher: the part that this is about.
    subscription @5 :UInt64;
    report @6 :Reports.Report;
    credit @7 :UInt64;  # That the report took.
    keeps @8 :List(Cluster.StateSlot);  # Of a submit: the model's outputs that stay on the worker.
    reuses @9 :List(Cluster.StateSlot);  # Of a submit: the part's inputs that stayed there.
  }

  union {
    # ---- To a model.

    submit :group {
      # From a caller, with the run's inputs attached. Gets exactly one answer.
      timeoutNanos @1 :UInt64;
      scheduleOnly @2 :Bool;  # Answer with the schedule for these inputs, and run nothing.
      priority @3 :Int32;
      ownStream @4 :UInt64;  # The caller's stream, or 0.
    }
    cancel @5 :Void;
    checkDeadlines @6 :Void;  # From the model's one timer.
    scheduled @7 :Void;  # The schedule that the run waited for is attached, or why there is none.
    leased :group {
      # From the device, with the stream actors and the events' flags attached.
      streams @8 :List(UInt64);  # The real stream for each logical one.
      fault @9 :Fault;  # If the run was aborted first: what it waited for.
    }
    streamDrained :group {
      # From a stream: it will touch the run no more.
      logicalStream @10 :UInt32;
      fault @11 :Fault;  # After an abort: what the stream was doing.
    }
    memoryFreed @46 :Void;  # The run waited for an arena, and may try again.
    deviceFailed @81 :Void;  # From the device, for each run that has a lease. It restarts once all are released.
    trim @82 :Void;
    askParts @47 :Bool;  # From a caller, to a model on workers. If set, it is answered once the model is placed.

    # The usher takes `submit`, `cancel` and `release` too: for a run's turn at callers' streams and state tensors.

    # ---- To a device.

    openPool :group {
      # A pool owns the stream ids from its own id on. The device's is 0; a caller's stream is a pool of one.
      pool @12 :UInt64;
      streams @13 :UInt32;
      events @14 :UInt32;
    }
    closePool @15 :UInt64;
    lease :group {
      # From a model. Answered by `leased` once all of it is free; a run never holds a part.
      pool @16 :UInt64;
      ownStream @17 :UInt64;  # To be logical stream 0, or 0.
      streams @18 :UInt32;
      events @19 :UInt32;
      reservedCores @20 :Int32;  # That the deadlock check assumed, if the run's super kernels wait in memory.
      priority @21 :Int32;
    }
    release @22 :Void;  # From a model: all that the run leased goes back.
    launch :group {
      # From each of a launch's streams, once it has got there. All are answered by `launchEnded`.
      index @23 :UInt32;  # Into the schedule's launches.
      cores @24 :Int32;
      streams @25 :UInt32;
      priority @26 :Int32;
      isFollowed @27 :Bool;  # The stream will ask for its next launch at once, and should not lose its turn.
    }
    checkGraph @28 :Tasks.TaskGraph;  # From a deadlock loop. Answered by `graphChecked`.
    askStatus @48 :Void;  # Answered by `deviceStatus`; or to a worker, by `workerStatus`.
    deviceStatus @49 :Cluster.DeviceStatus;
    recover @83 :Void;  # From a caller, or from a model that finds the device failed.
    restarted :group {
      # From the thread that restarted the device.
      fault @84 :Fault;
    }
    watchDevice @96 :Void;  # From a worker, which is passed each `restarted` that has a fault.

    # ---- To a stream.

    start :group {
      # From a model, with the run attached. Answered by `streamDrained`.
      logicalStream @29 :UInt32;
      priority @30 :Int32;
    }
    notify @31 :UInt32;
    # From the stream whose step fired this event, or from its cores in the middle of a super kernel. The event's
    # flag is set first, so a stream that has not reached the wait yet, or has left the run, drops the message.
    # Between workers, the event is the end of the part with this index, and brings its tensors.

    # ---- To a deadlock loop.

    beginLoop @32 :Void;
    graphChecked :group {
      splits @33 :List(Tasks.Split);  # None if the graph is safe.
      fault @34 :Fault;  # If it is invalid.
    }

    # ---- To a subscriber, from a run, with the report attached. Each takes credit until it is handled.

    inputIsNotFinite @39 :UInt32;  # The input's place.
    nodeRan @40 :UInt32;  # The node's place.
    runEnded @41 :Void;
    observingFailed :group {
      # From a worker that could not read or compute a tensor for this subscription.
      fault @50 :Fault;
    }

    # ---- To a worker, from a model. A link holds one part, which goes when the link does.
    # Then come `submit` and `cancel`, as to any model. A `cancel` may overtake earlier submits, and its own may have
    # been withdrawn. `checkGraph` and `askStatus` may come on any link.

    hello @51 :UInt64;  # Answered by `offer`. A part replaces the older ones that came with the same number.
    stagePart @52 :Cluster.Part;  # Answered by `wantWeights`, and by `partStaged` once it has all and its peers.
    weights @53 :List(UInt32);  # Their places in the part's digests. Answered by `weightsTaken`.
    loadPart @54 :Void;  # Answered by `partLoaded`. Until now the parts that it replaces could still run.
    subscribe @55 :Reports.Interest;
    unsubscribe @56 :Void;
    reportTaken @57 :Void;  # Gives credit back.
    fetchState @85 :UInt64;  # A state tensor's value that stayed there. Answered by `stateValue`.
    forgetState @86 :UInt64;  # A model takes both from its own process too, and passes them on.

    # ---- From a worker, to a model.

    offer @58 :Cluster.Offer;
    wantWeights @59 :List(UInt32);  # Those that are not in its cache.
    weightsTaken @60 :Void;
    partStaged @61 :Void;
    partLoaded @62 :Void;
    partFailed :group {
      blamed @63 :UInt32;  # This part, or one that it cannot reach.
      fault @64 :Fault;
    }
    answered :group {
      # For each submit that was not cancelled, after its reports. It brings the model's outputs that this part makes.
      fault @65 :Fault;
      schedule @66 :Reports.Outline;  # If only that was asked for.
      nanosOnSubscribers @88 :UInt64;
    }
    stepsOnTheCpu @95 :Text;  # A warning, ahead of an `answered`: the part's device leaves steps to the CPU.
    keepsDeadline @89 :Void;
    # Ten times a second, for each run that has the client's subscribers. Only the worker knows what of the time goes
    # to them, so the model leaves the deadline to it for as long as these come.
    stateValue @87 :UInt64;  # The payload is the tensor.
    draining @67 :Void;  # It finishes the runs that it has, and wants no more. To a watcher: this is the end.

    # ---- Between workers. Then comes a `notify` for each run.

    feed :group {
      epoch @68 :UInt64;
      partId @69 :UInt64;
    }
    feedAnswered :group {
      fault @70 :Fault;
    }

    # ---- Between a watcher and a worker, beside the messages of subscriptions.

    workerStatus @71 :Cluster.WorkerStatus;
    watch @72 :Void;
    partAdded :group {
      # The payload is its plan, and then the weights. Answered by `partWatched`, after any `subscribe`.
      model @73 :Cluster.HostedModel;
      device @74 :Cluster.DeviceStatus;
      version @75 :Text;
    }
    partWatched @76 :Void;
    watching @77 :Void;  # The parts that were there at `watch` are watched.
    partRemoved @78 :Void;
    unwatch @79 :Void;  # Each part goes once its runs have ended.
    reportCounts :group {
      # Of one subscription so far. It overtakes reports, so that a watcher which leaves early knows what it missed.
      # With no subscription, it counts the part's runs that began before the watcher had subscribed.
      made @97 :UInt64;
      dropped @98 :UInt64;
    }

    # ---- Between a queue's producer and the process that offers it.

    openQueue @90 :Void;  # From the producer. Answered by `queueRoom`, or by `queueEnded` if it has one already.
    queueRoom @91 :UInt64;  # Credit for so many more items.
    queueItem :group {
      # It takes one credit. The payload is the tensor, unless there is a fault in its place.
      fault @92 :Fault;
    }
    queueEnded :group {
      # From the producer, after its items, and echoed once they are there. With a fault, from either end.
      fault @93 :Fault;
    }
    queueChanged @94 :Void;  # To the actor at either end, from its own process.

    # ---- Between a link and its owner. None of these crosses it.

    linkUp @42 :Text;  # The other end's "HOST:PORT".
    linkDown :group {
      fault @43 :Fault;  # Why. The link has quit.
    }
    closeLink @44 :Void;  # To a link. What it was given is still sent, unless it has a tag. No `linkDown` follows.
    withdraw @99 :UInt64;  # To a link: the frames whose payload has this tag are sent no further.
    setGrace @100 :UInt32;  # To a link: for how many more ticks it lasts once the peer is silent.
    linkSilent @101 :Void;  # From a link, when its grace period begins.

    # ---- To several.

    launchEnded :group {
      # From the cores to their device, which passes it on to the launch's streams.
      index @35 :UInt32;
      fault @36 :Fault;
    }
    abort @37 :Void;  # From a model to the device and the streams: what waits ends now, and what runs soon.
    backgroundTaskDone @80 :Void;  # To an actor, from the thread that did some long work for it.
    quit @38 :Void;  # To any actor, once it has no run left.
  }
}
