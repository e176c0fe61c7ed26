import subprocess
import sys

# In a process of its own: one that has used gRPC, as other tests do, may lose its forks.
PROGRAM = """
import os, sys, time
from freshrecall.state.storage import frozen

memory, (reader, writer) = bytearray(b"before"), os.pipe()

def read(seconds):
    time.sleep(seconds)
    yield memory

with frozen.forked(sys.argv[1], lambda: read(0.1)) as take:
    memory[:] = b"after"
    print(take())

frozen.SILENCE_SECONDS = 0.1
with frozen.forked(sys.argv[1], lambda: read(600)) as take:
    os.close(writer)
    print(os.read(reader, 1))
    take()
"""


def test_a_fork_reads_the_past_holds_none_of_our_files_and_is_ended_if_it_hangs(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout == "b'before'\nb''\n"
    assert "ForkError: it hung" in done.stderr
