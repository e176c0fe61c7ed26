"""Times `candidates_for` in whichever release of freshrecall its Python has.

It learns a catalogue and a log, and says so. Then for each line of users that it reads, it prints the lists a second.
"""

import json
import sys
import time
from contextlib import suppress

from freshrecall.ops.notebook import Recommender

THREADS, K = 2, 50


def main(catalogue, log):
    with suppress(ImportError):  # release 0.1.0 has one thread
        from freshrecall.state.jit.threads import threads

        threads.count = THREADS
    recommender = Recommender()
    recommender.add_items(catalogue)
    print(recommender.learn(log), flush=True)
    for users in map(json.loads, sys.stdin):
        began = time.perf_counter()
        lists = recommender.candidates_for(users)
        seconds = time.perf_counter() - began
        assert [len(one.items) for one in lists] == [K] * len(users), "every list must be full"
        print(len(users) / seconds, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
