"""What a cluster costs, and how it bears a loss. A new scenario is one function here."""

import itertools
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks import models
from benchmarks.command import bench
from benchmarks.environments import ROOT
from benchmarks.processes import Client, Process, Worker, hashes, hashes_in_one_process, wait_until
from benchmarks.proxy import Proxy
from benchmarks.real_files import converted
from benchmarks.rounds import Findings, Settings, take_turns

FAILOVER_RUNS = 1000
IDLE_CLIENTS = 16
PROMPT = range(100, 228)
KILLED_RUNS, RUNS_FOR_A_KILL = 2000, 50


@contextmanager
def _workers(count: int) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Worker()) for _ in range(count)]


def _on(workers: list[Worker]) -> str:
    return f"--workers={','.join(worker.address for worker in workers)}" if workers else "--threads=1"


def _median_times(model: Path, counts: tuple[int, ...], settings: Settings) -> list[list[float]]:
    """For each count of workers, the ms of a run in each round. With 0, it runs in the client."""
    times: dict[int, list[float]] = {count: [] for count in counts}
    with _workers(max(counts)) as workers:
        for count in take_turns(counts, settings.rounds):
            times[count].append(
                bench(model, _on(workers[:count]), f"--seconds={settings.seconds}")["median_ms"]
            )
    return list(times.values())


def latency(settings: Settings) -> Findings:
    alone, remote = _median_times(models.one_node(), (0, 1), settings)
    return Findings({"one node on a worker, ms": remote, "in one process, ms": alone})


def _lose_one_of_three(fault: str, victim: int) -> tuple[float, list[tuple[int, str]]]:
    """The longest time between two answers, and the answers."""
    with _workers(3) as workers, Proxy(workers[victim].address) as proxy:
        addresses = [worker.address for worker in workers]
        if fault == "a cut link":
            addresses[victim] = proxy.address
        with Client(models.layers(), addresses) as client:
            client.ask(range(FAILOVER_RUNS // 2))
            answers = client.answers(FAILOVER_RUNS // 4)
            if fault == "a cut link":
                proxy.cut()
            else:
                workers[victim].signal(signal.SIGKILL if fault == "kill -9" else signal.SIGSTOP)
            client.ask(range(FAILOVER_RUNS // 2, FAILOVER_RUNS))
            answers += client.answers(FAILOVER_RUNS - len(answers))
            client.finish()
    times = sorted(answer.seconds for answer in answers)
    return max(later - earlier for earlier, later in itertools.pairwise(times)), hashes(answers)


def failover(settings: Settings) -> Findings:
    expected = hashes_in_one_process(models.layers(), range(FAILOVER_RUNS))
    pauses: dict[str, list[float]] = {"kill -9": [], "SIGSTOP": [], "a cut link": []}
    are_right = True
    for fault in take_turns(list(pauses), settings.rounds):
        pause, answers = _lose_one_of_three(fault, victim=len(pauses[fault]) % 3)
        pauses[fault].append(pause)
        are_right &= answers == expected
    return Findings({f"time to resume after {fault}, s": pauses[fault] for fault in pauses}, are_right)


def wide_layers() -> Path:
    """Wide enough to gain from a third shard."""
    return models.layers("wide-layers", 768)


def random_kills(model: Path, runs: int, seed: int = 0) -> tuple[list[tuple[int, str]], list[float]]:
    """The answers of a model on three shards, of which one is killed and replaced in each batch of runs.

    Also the seconds that each of those batches took."""
    draw = random.Random(seed)
    answers, seconds = [], []
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in range(3)]
        client = stack.enter_context(Client(model, [worker.address for worker in workers], "shard"))

        def is_a_shard(worker: Worker) -> bool:
            return any(hosted["loaded"] and hosted["shard"] for hosted in worker.status()["models"])

        for first in range(0, runs, RUNS_FOR_A_KILL):
            wait_until(lambda: all(map(is_a_shard, workers)))
            begin, before, victim = time.monotonic(), draw.randrange(RUNS_FOR_A_KILL - 8), draw.randrange(3)
            client.ask(range(first, first + RUNS_FOR_A_KILL))
            answers += client.answers(before)
            workers[victim].kill()
            answers += client.answers(RUNS_FOR_A_KILL - before)
            seconds.append(time.monotonic() - begin)
            workers[victim] = stack.enter_context(Worker(listen=workers[victim].address))
        client.finish()
    return hashes(answers), seconds


def shard_kills(settings: Settings) -> Findings:
    answers, seconds = random_kills(wide_layers(), KILLED_RUNS)
    are_right = answers == hashes_in_one_process(wide_layers(), range(KILLED_RUNS))
    return Findings({f"{RUNS_FOR_A_KILL} runs with a kill among them, s": seconds}, are_right)


def shard_decoding(settings: Settings) -> Findings:
    """Tokens a second of a 4-bit decoder. The assumed link has it sharded, whether or not that pays."""
    sys.path.append(str(ROOT / "build/python"))
    import cuelight  # It is built only now.

    shard: dict[str, Any] = {"local_workers": 2, "placement": "shard", "assume_link": (1, 100)}
    options = {
        "one worker": {"local_workers": 1},
        "two shards": shard,
        "two shards over TLS": shard | {"shared_memory": False},
    }
    folder = converted("smollm2", "genai-int4").parent
    loaded = {name: cuelight.LanguageModel(folder, threads=1, **own) for name, own in options.items()}
    speeds: dict[str, list[float]] = {
        f"{name}, {phase}": [] for phase in ("prompt", "decoding") for name in loaded
    }
    logits = set()
    for name in take_turns(list(loaded), settings.rounds):
        conversation = loaded[name].conversation()
        loaded[name].conversation().feed(list(PROMPT))  # The first run of a shape makes its schedule.
        times = [time.perf_counter()]
        conversation.feed(list(PROMPT))
        times.append(time.perf_counter())
        logits.add(b"".join(conversation.feed([token]).tobytes() for token in PROMPT))
        times.append(time.perf_counter())
        speeds[f"{name}, prompt"].append(len(PROMPT) / (times[1] - times[0]))
        speeds[f"{name}, decoding"].append(len(PROMPT) / (times[2] - times[1]))
    return Findings({f"{name}, tokens/s": values for name, values in speeds.items()}, len(logits) == 1)


def soak(settings: Settings) -> Findings:
    """One long round. Memory is read after the first tenth of the runs, and after the last."""
    numbers = range(settings.soak_runs)
    early = len(numbers) // 10
    figures, answers = {}, []
    with _workers(3) as workers, Client(models.layers(), [worker.address for worker in workers]) as client:
        processes: dict[str, Process] = {"client": client}
        processes |= {f"worker {index + 1}": worker for index, worker in enumerate(workers)}
        for span in (numbers[:early], numbers[early:]):
            answers += client.call(span)
            for name, process in processes.items():
                figures[f"{name} after {len(answers)} runs, MB"] = [process.resident_bytes() / 1e6]
        client.finish()
    by_process = dict(sorted(figures.items(), key=lambda figure: figure[0].split(" after ")[0]))
    return Findings(by_process, hashes(answers) == hashes_in_one_process(models.layers(), numbers))


def _idle_cost(settings: Settings) -> list[float]:
    """What a worker spends on each client that has a model loaded and asks nothing, in % of a core."""

    def busy_share(worker: Worker) -> float:
        before, start = worker.cpu_seconds(), time.monotonic()
        time.sleep(settings.seconds)
        return (worker.cpu_seconds() - before) / (time.monotonic() - start)

    with Worker() as worker, ExitStack() as stack:
        alone = busy_share(worker)
        for _ in range(IDLE_CLIENTS):
            stack.enter_context(Client(models.one_node(), [worker.address], in_flight=1)).call(range(1))
        time.sleep(0.1)  # Cores spin for a moment after a run.
        return [100 * (busy_share(worker) - alone) / IDLE_CLIENTS for _ in range(settings.rounds)]


def _load_times(settings: Settings) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {}
    for _ in range(settings.rounds):
        with _workers(2) as pair:
            for way, workers in (("in one process", []), ("split, cold", pair), ("split, cached", pair)):
                load_ms = bench(models.resnet50(), _on(workers), "--seconds=0.001")["load_ms"]
                times.setdefault(f"loading ResNet-50 {way}, ms", []).append(load_ms)
    return times


def costs(settings: Settings) -> Findings:
    one, four = _median_times(models.layers(), (1, 4), settings)
    alone, remote = _median_times(models.wide_input(), (0, 1), settings)
    return Findings(
        {
            "a hop from worker to worker, ms": [(b - a) / 3 for a, b in zip(one, four, strict=True)],
            "a link's speed, MB/s": [
                models.WIDE_INPUT_BYTES / 1e3 / (b - a) for a, b in zip(alone, remote, strict=True)
            ],
            "an idle link, % of a core": _idle_cost(settings),
            **_load_times(settings),
        }
    )


SCENARIOS: dict[str, Callable[[Settings], Findings]] = {
    "cluster-latency": latency,
    "cluster-failover": failover,
    "cluster-soak": soak,
    "cluster-costs": costs,
    "shard-decoding": shard_decoding,
    "shard-kills": shard_kills,
}
