@0xd3a1f0c47b9e2a61;
# What actors say to each other. Every message is one Message, in one Frame.
#
# Inside a process, a frame may have an attachment, which goes by reference. Across a link it may have a payload of
# tensors instead. A message has neither unless its comment says so. An actor reports a message that it does not take as
# an internal error; one that came over a link ends that link.
#
# Traces print the names of variants and fields, so those of a run's messages are part of that format.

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
    berth @4 :UInt64 $Cxx.name("partId");  # For a watcher: the id of the part that this is about.
    subscription @5 :UInt64;
    report @6 :Reports.Report;
    credit @7 :UInt64;  # That the report took.
    keeps @8 :List(Cluster.StateSlot);  # Of a submit: the model's outputs that stay on the worker.
    reuses @9 :List(Cluster.StateSlot);  # Of a submit: the part's inputs that stayed there.
    share @10 :Cluster.Share;  # Of a notify between shards: what its payload is.
    gathersEachStep @11 :Bool;  # Between shards: some subscriber is to see this run's tensors.
    memory @12 :Cluster.MemoryRequest;  # Of a feed or a ping.
    takesTurn @13 :Bool;
    # Of a submit to a shard. Only a run that has the workers' turns may wait for memory or streams. Any other fails.
  }

  union {
    # ---- To a model.

    submit :group {
      # A caller asks a model for a run, with the request and its inputs attached. It gets exactly one answer. A model
      # on workers sends it on to each part, with that part's inputs as the payload, and gets `answered`.
      timeoutNanos @1 :UInt64;
      scheduleOnly @2 :Bool;  # Answer with the schedule for these inputs, and run nothing.
      priority @3 :Int32;
      ownStream @4 :UInt64;  # The caller's stream, or 0.
    }
    cancel @5 :Void;
    # A caller tells a model to end the run. A model on workers sends it on to each part. There it may overtake earlier
    # submits, and its own submit may have been withdrawn.
    checkDeadlines @6 :Void;
    # An actor's timer tells it that something may be due. A link sends it too, once its backlog has room again.
    scheduled @7 :Void;
    # The thread that compiled tells the model. The schedule that the run waited for is attached, or why there is none.
    leased :group {
      # The device answers a model's `lease`, with the stream actors and the events' flags attached.
      # Across a link, a shard tells the next that the run has begun on all workers so far.
      streams @8 :List(UInt64);  # The real stream for each logical one.
      fault @9 :Fault;  # If the run was aborted first: what it waited for.
    }
    streamDrained :group {
      # A stream tells the model that it will touch the run no more.
      logicalStream @10 :UInt32;
      fault @11 :Fault;  # After an abort: what the stream was doing.
    }
    memoryFreed @46 :Void;  # The device's memory tells a model that the run, which waited for an arena, may try again.
    deviceFailed @81 :Void;
    # The device tells the model of each run that has a lease. It restarts once all leases are released.
    trim @82 :Void;  # A caller tells a model to free the memory that no run is using.
    askParts @47 :Bool;
    # A caller asks a model on workers where its parts are, with the callback for the answer attached. If the flag is
    # set, the answer waits until the model is placed.

    # The actor that orders runs takes `submit`, `cancel` and `release` too, for a run's turn at the caller's streams
    # and state tensors.

    # ---- To a device.

    openPool :group {
      # The runtime tells the device to make a pool, which owns the stream ids from its own id on. The device's own pool
      # is 0, and a caller's stream is a pool of one.
      pool @12 :UInt64;
      streams @13 :UInt32;
      events @14 :UInt32;
    }
    closePool @15 :UInt64;  # The runtime tells the device that the pool with this id has ended.
    lease :group {
      # A model asks the device for a run's streams and events. The device answers with `leased` once all are free, so a
      # run never holds only some. If the run is one launch, its work is attached: the device then starts it, and
      # answers with `launchEnded`.
      pool @16 :UInt64;
      ownStream @17 :UInt64;  # To be logical stream 0, or 0.
      streams @18 :UInt32;
      events @19 :UInt32;
      reservedCores @20 :Int32;  # That the deadlock check assumed, if the run's super kernels wait in memory.
      priority @21 :Int32;
      cannotWait @108 :Bool;  # The answer has a fault unless all are free now.
    }
    release @22 :Void;  # A model gives the device back all that the run leased.
    launch :group {
      # Each of a launch's streams tells the device that it has reached the launch, with the run's work attached. The
      # device answers all of them with `launchEnded`.
      index @23 :UInt32;  # Into the schedule's launches.
      cores @24 :Int32;
      streams @25 :UInt32;
      priority @26 :Int32;
      isFollowed @27 :Bool;  # The stream will ask for its next launch at once, and should not lose its turn.
    }
    checkGraph @28 :Tasks.TaskGraph;
    # A deadlock actor asks a device whether the graph can stall, with a return address attached. The answer is
    # `graphChecked`. A client may also send it to a worker, which asks its own device.
    askStatus @48 :Void;
    # A worker asks its device, with a return address attached, and gets `deviceStatus`. A client may also send it to a
    # worker, and gets `workerStatus`.
    deviceStatus @49 :Cluster.DeviceStatus;  # The device answers a worker's `askStatus`.
    recover @83 :Void;
    # A caller tells the device to restart, with the callback for the answer attached. A model that finds the device
    # failed sends it too, with nothing attached.
    restarted :group {
      # The thread that restarted the device tells the device how that went.
      fault @84 :Fault;
    }
    watchDevice @96 :Void;
    # A worker asks its device, with a return address attached, to pass on each `restarted` that has a fault.

    # ---- To a stream.

    start :group {
      # A model gives a stream its share of a run, with the run's work attached. The stream answers with
      # `streamDrained`.
      logicalStream @29 :UInt32;
      priority @30 :Int32;
    }
    notify @31 :UInt32;
    # The stream whose step fired this event tells the streams that wait for it. In the middle of a super kernel its
    # cores do. The event's flag is set first, so a stream that has not reached the wait yet, or has left the run, drops
    # the message. Between workers, the part with this index tells a later part that it has ended the run, with that
    # part's inputs as the payload. A shard tells the first one that it has the run's inputs. With `remote.share`, it
    # gives another its share of a tensor; with no payload then, the share is in their shared memory.

    # ---- To a deadlock actor.

    beginLoop @32 :Void;  # The thread that made a deadlock actor tells it to send its first `checkGraph`.
    graphChecked :group {
      # A device, or a worker for its device, answers `checkGraph`.
      splits @33 :List(Tasks.Split);  # None if the graph is safe.
      fault @34 :Fault;  # If it is invalid.
    }

    # ---- To a subscriber. Inside a process the report is attached. Across a link it is in `remote`, and its tensors
    # are the payload. Each report takes credit until it is handled.

    inputIsNotFinite @39 :UInt32;  # A run tells a subscriber that the input at this place has a NaN or an infinity.
    nodeRan @40 :UInt32;  # A run tells a subscriber of the node at this place.
    runEnded @41 :Void;  # A run tells a subscriber that it has ended.
    observingFailed :group {
      # A worker tells a client or a watcher that it could not read or compute a tensor for this subscription. It has no
      # report, and takes no credit.
      fault @50 :Fault;
    }

    # ---- To a worker, from a model. A link holds one part, which goes when the link does. Once the part is loaded, it
    # takes `submit` and `cancel`. `checkGraph` and `askStatus` may come on a link that has no part.

    hello @51 :UInt64;
    # A model opens a link to a worker, which answers with `offer` or `draining`. The link's part will replace the older
    # ones that came with the same number.
    stagePart @52 :Cluster.Part;
    # A model gives a worker its part, with the plan less its weights as the payload. The worker answers with
    # `wantWeights`, and with `partStaged` once it has all weights and has reached the later parts.
    weights @53 :List(UInt32);
    # A model sends a worker weights as the payload. The list has their places in the part's digests. The worker answers
    # with `weightsTaken`.
    loadPart @54 :Void;
    # A model tells a worker to load its part, and gets `partLoaded`. Until this comes, the parts that it replaces can
    # still run.
    subscribe @55 :Reports.Interest;
    # A model or a watcher asks a worker for reports, under the id in `remote.subscription`.
    unsubscribe @56 :Void;  # A model or a watcher tells a worker to end that subscription.
    reportTaken @57 :Void;  # A model or a watcher has handled a report, and gives the worker back `remote.credit`.
    fetchState @85 :UInt64;
    # A model asks a worker for the state tensor's value with this id, and gets `stateValue`. The value's holder sends
    # it to the model first, with the wait attached if a run waits.
    forgetState @86 :UInt64;
    # A model tells a worker to free the value with this id. The value's holder sends it to the model first.

    # ---- From a worker, to a model.

    offer @58 :Cluster.Offer;  # A worker answers `hello` with its device and its room.
    wantWeights @59 :List(UInt32);
    # A worker answers `stagePart` with the places of the weights that are not in its cache.
    weightsTaken @60 :Void;  # A worker tells the model that it has stored one batch of `weights`.
    partStaged @61 :Void;  # A worker tells the model that its part is ready for `loadPart`.
    partLoaded @62 :Void;  # A worker tells the model that its part takes runs.
    partFailed :group {
      # A worker tells the model that its part can take no more runs.
      blamed @63 :UInt32;  # This part, or one that it cannot reach.
      fault @64 :Fault;
    }
    answered :group {
      # A worker answers each `submit` that was not cancelled, after the run's reports. The payload has the model's
      # outputs that this part makes.
      fault @65 :Fault;
      schedule @66 :Reports.Outline;  # If only that was asked for.
      nanosOnSubscribers @88 :UInt64;
    }
    stepsOnTheCpu @95 :Text;
    # A worker warns the model, ahead of an `answered`, that its device leaves steps to the CPU.
    keepsDeadline @89 :Void;
    # A worker tells the model ten times a second that it enforces the deadline of a run that the client observes. Only
    # the worker knows how much of the time goes to subscribers, so the model leaves the deadline to it for as long as
    # these come.
    stateValue @87 :UInt64;  # A worker answers `fetchState`, with the tensor as the payload.
    draining @67 :Void;
    # A worker tells a model that it finishes the runs that it has, and wants no more. To a watcher, it is the last
    # message. The worker's own process sends it to the worker to begin the drain.

    # ---- About named models, which outlive their clients.

    keepModel :group {
      # A client tells a worker to keep a part that it has loaded on another link, in place of any model of that name.
      # The worker answers with `modelKept`.
      name @109 :Text;
      client @110 :UInt64;  # These two are the part's.
      model @111 :UInt64;
    }
    forgetModel @112 :Text;  # A client tells a worker to unload the model of this name, and gets `modelKept`.
    modelKept :group {
      # A worker answers `keepModel` or `forgetModel`, and tells the clients of the model that had the name.
      fault @113 :Fault;
    }
    openModel :group {
      # A client asks a worker or a publisher for a named model, and gets `modelOpened`. After a `hello`, the link then
      # takes runs as if its part were loaded, until a `modelKept` says that the name has been taken away.
      name @114 :Text;
      client @115 :UInt64;  # As in a part.
    }
    modelOpened :group {
      # A worker answers `openModel`. The payload is a plan that has the model's inputs and outputs, and no nodes.
      summary @116 :Cluster.ModelSummary;
      fault @117 :Fault;
    }

    # ---- Between workers.

    feed :group {
      # An earlier part opens a link to a later part's worker, which answers with `feedAnswered`. A `notify` then comes
      # for each run.
      epoch @68 :UInt64;
      partId @69 :UInt64;
      sender @102 :UInt32;  # Its own part. Each shard feeds all the others.
    }
    feedAnswered :group {
      # The later part's worker answers `feed`. With a fault, it is not that worker or has no such part.
      fault @70 :Fault;
    }
    fetchWeight @103 :UInt32;
    # A shard asks another for its share of the weight with this id, for a subscriber. The answer is a `notify`.
    measureLink @104 :Cluster.LinkQuestion;
    # A client asks a worker to time a link to another worker, and gets `linkMeasured`.
    linkMeasured :group {
      # A worker answers `measureLink`.
      cost @105 :Cluster.LinkCost;
      fault @106 :Fault;  # If it cannot reach the other.
    }
    ping @107 :Void;  # The worker that measures sends this, and the other sends it back with the same payload.

    # ---- Between a watcher and a worker, beside the messages of subscriptions.

    workerStatus @71 :Cluster.WorkerStatus;  # A worker answers a client's `askStatus`.
    watch @72 :Void;  # A watcher asks a worker for a `partAdded` for each part that it has or gets.
    partAdded :group {
      # A worker tells a watcher of a loaded part. The payload is its plan, and then its weights.
      model @73 :Cluster.HostedModel;
      device @74 :Cluster.DeviceStatus;
      version @75 :Text;
    }
    partWatched @76 :Void;
    # A watcher answers `partAdded`, after any `subscribe`. The thread that watches sends it to the watch's actor first,
    # with the subscribers' channels attached.
    watching @77 :Void;  # A worker tells a watcher that the parts which it had at `watch` are all watched.
    partRemoved @78 :Void;  # A worker tells a watcher that no more reports of this part will come.
    unwatch @79 :Void;
    # A watcher tells a worker that it is leaving. The worker removes each part once its watched runs have ended.
    reportCounts :group {
      # A worker tells a watcher how many reports one subscription has had so far. It overtakes reports, so that a
      # watcher which leaves early knows what it missed. With no subscription, it counts the part's runs that began
      # before the watcher had subscribed.
      made @97 :UInt64;
      dropped @98 :UInt64;
    }

    # ---- Between a queue's producer and the process that offers it.

    openQueue @90 :Void;
    # A producer opens a link to a queue, which answers with `queueRoom`, or with `queueEnded` if it has a producer
    # already.
    queueRoom @91 :UInt64;  # The queue gives its producer credit for so many more items.
    queueItem :group {
      # The producer sends the queue an item, which takes one credit. The payload is the tensor, unless there is a fault
      # in its place.
      fault @92 :Fault;
    }
    queueEnded :group {
      # The producer tells the queue that it has sent all its items, and the queue echoes it once they are there. With a
      # fault, either end may send it.
      fault @93 :Fault;
    }
    queueChanged @94 :Void;  # A queue's buffer tells the actor at its end of the link that it has items or room.

    # ---- Between a link and its owner. None of these crosses it.

    linkUp @42 :Text;  # A link tells its owner that it is connected, and the other end's "HOST:PORT".
    linkDown :group {
      # A link tells its owner that it has quit.
      fault @43 :Fault;  # Why. The link has quit.
    }
    closeLink @44 :Void;
    # An owner tells its link to close. What the link was given is still sent, unless it has a tag. No `linkDown`
    # follows.
    withdraw @99 :UInt64;  # An owner tells its link to send no more of the frames whose payload has this tag.
    setGrace @100 :UInt32;  # An owner tells its link for how many more ticks it lasts once the peer is silent.
    linkSilent @101 :Void;  # A link tells its owner that this grace period has begun.

    # ---- To several.

    launchEnded :group {
      # The cores tell their device, which passes it on to the launch's streams, or to the model if the run is one
      # launch.
      index @35 :UInt32;
      fault @36 :Fault;
    }
    abort @37 :Void;
    # A model tells the device and the run's streams to stop: what waits ends now, and what runs ends soon. Across a link,
    # a shard whose run has failed tells the others to expect no more of it.
    backgroundTaskDone @80 :Void;
    # A thread that did long work for an actor tells that actor, with the function that takes the result attached.
    quit @38 :Void;
    # An actor's owner tells it to end, once it has no run left. To a model, a callback is attached, which the model
    # calls when it has freed its memory.
  }
}
