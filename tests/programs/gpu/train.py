"""Two threads drive a rank each. A comment gives the number of values that its line reduces."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import trainer
from collectives import connect

sys.setswitchinterval(1e-4)


def batches(communicator):
    for _ in range(3):
        yield communicator.all_reduce(4)  # 4


def work(communicator):
    for _ in range(50):
        assert communicator.all_reduce(1) == 2  # 1
        communicator.all_reduce(2)  # 2
    assert sum(batches(communicator)) == 6
    list(map(lambda count: communicator.all_reduce(count), [8]))  # 8 # noqa: C417
    communicator.train()  # 64
    # Each piece of code is freed, and the next is likely to get its address.
    for number in range(20):
        exec(compile("\n" * number + "it.all_reduce(16)", f"pièce→{number:02}.py", "exec"), {"it": communicator})  # noqa: S102


def keep_the_gil_busy():
    while not done.wait(0):
        sum(range(1000))


communicators = connect(2)
done = threading.Event()
threading.Thread(target=keep_the_gil_busy, daemon=True).start()
with ThreadPoolExecutor(2) as pool:
    list(pool.map(work, communicators))
    list(pool.map(trainer.run, communicators))
done.set()
