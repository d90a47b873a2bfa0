"""Two models chained by queues, in real processes: tools/examples/chain_queues.cpp."""

import signal
import time

import pytest

from benchmarks.environments import CUELIGHT
from benchmarks.processes import Process
from builders import floats, save_model

PROGRAM = CUELIGHT.with_name("chain_queues")
COUNT = 2000
HELD = 3 * 2 + 2 * 3  # Three queues of two, and three runs in flight of each model.
SIGNATURE = "(float[1] x) => (float[1] y)"


@pytest.fixture
def triple(tmp_path):
    return save_model(tmp_path / "triple.onnx", SIGNATURE + " { y = Mul(x, k) }", {"k": floats(3)})


@pytest.fixture
def add_one(tmp_path):
    return save_model(tmp_path / "add_one.onnx", SIGNATURE + " { y = Add(x, k) }", {"k": floats(1)})


@pytest.fixture
def pair(start, triple, add_one):
    """The producer's process, the consumer's, and the address of the queue between them."""
    consumer = start(Process(PROGRAM, "127.0.0.1:0", "-", add_one))
    address = consumer.line().split()[-1]
    return start(Process(PROGRAM, str(COUNT), address, triple)), consumer, address


def expect_held_back(producer):
    assert [producer.line() for _ in range(HELD)] == [f"pushed {number}\n" for number in range(HELD)]


def results(text):
    return [float(line.split()[1]) for line in text.splitlines() if line.startswith("got ")]


def finish(producer, consumer):
    """Returns the consumer's results, once both have idled and then ended well."""
    expect_held_back(producer)
    time.sleep(0.1)
    before = producer.cpu_seconds() + consumer.cpu_seconds()
    time.sleep(0.5)
    assert producer.cpu_seconds() + consumer.cpu_seconds() - before < 0.05
    assert not producer.has_line()
    consumer.close_input()
    text = consumer.rest()
    assert (producer.wait(), consumer.wait()) == (0, 0), producer.errors + consumer.errors
    return results(text)


def test_a_chain_in_one_process_holds_back_its_producer_and_keeps_its_order(start, triple, add_one):
    both = start(Process(PROGRAM, str(COUNT), "-", triple, add_one))
    assert finish(both, both) == [3 * number + 1 for number in range(COUNT)]


def test_a_chain_across_two_processes_does_the_same(pair):
    producer, consumer, _ = pair
    assert finish(producer, consumer) == [3 * number + 1 for number in range(COUNT)]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_consumer_is_an_error_that_names_it(pair, fault):
    producer, consumer, address = pair
    expect_held_back(producer)
    consumer.signal(fault)
    assert producer.wait() == 1
    assert f"the queue at {address}: " in producer.errors


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_producer_is_an_error_after_what_had_arrived(pair, fault):
    producer, consumer, _ = pair
    expect_held_back(producer)
    producer.signal(fault)
    consumer.close_input()
    got = results(consumer.rest())
    assert consumer.wait() == 1
    assert "the producer at 127.0.0.1:" in consumer.errors
    assert got
    assert got == [3 * number + 1 for number in range(len(got))]
