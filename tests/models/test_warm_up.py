import sys

from tests.support.programs import run

SCRIPT = """
from numba.core import event
from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.warm_up import compile_jobs
from freshrecall.ops.testing.engines import *

engine = engine_with(*BUILT_IN, max_pairs=500, **TIGHT)
engine.warm_up()
with event.install_recorder("numba:compiler_lock") as recorder:
    feed(engine, mixed_records(0, 5000))
    for channels in (None, *([name] for name in BUILT_IN)):
        profile = Profile(k=500, max_per_category=2, quotas={"fm": 3})
        ask(engine, "u99", profile, items=["i99"], exclude=["i98"], filter={"category": "c1"}, channels=channels)
    engine.lists(engine.user_ids()), engine.similar("i99"), engine.stats(), engine.changed_vectors("fm", 10)
    for job in compile_jobs(Engine, ModelSettings()).values():  # so they compile nothing in vain
        job()
print(len(recorder.buffer))
"""


def test_after_warming_up_no_kernel_is_compiled_or_loaded():
    """Either would hold the engine for up to seconds. Kernels stay loaded, so it takes a process of its own."""
    assert run(sys.executable, "-c", SCRIPT, check=True, timeout=None).stdout.strip() == "0"
