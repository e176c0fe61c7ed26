import subprocess
import sys

# In a process of its own: one that has used gRPC, as other tests do, may lose its forks.
PROGRAM = """
import os, time
from freshrecall.state.storage.frozen import forked

memory, (reader, writer) = bytearray(b"before"), os.pipe()

def read():
    time.sleep(0.1)
    yield memory
    time.sleep(600)

with forked(read) as take:
    memory[:] = b"after"
    os.close(writer)
    print(take(), os.read(reader, 1))
"""


def test_a_fork_reads_the_past_holds_none_of_our_files_and_is_ended():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout == "b'before' b''\n"
