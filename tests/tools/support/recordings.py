"""Makes traces."""

import contextlib

import cuelight


def record(model, feeds, **options):
    """A new trace beside the model, with a run of each feed, also of those that fail."""
    trace = model.with_suffix(".trace")
    trace.unlink(missing_ok=True)
    session = cuelight.InferenceSession(model, **options)
    with session.record(trace):
        for feed in feeds:
            with contextlib.suppress(cuelight.Error):
                session.run(None, feed)
    return trace
