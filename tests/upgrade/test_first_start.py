"""The first worker of a new build compiles its kernels, and those that come later on that machine load them."""

import filecmp
import json
import shutil

import pytest

from tests.support.released import freshrecall

pytestmark = pytest.mark.slow


def test_kernels_learn_the_same_whether_they_were_just_compiled_or_loaded(every_channel, tmp_path, monkeypatch):
    """A kernel that calls another holds its own copy of it, optimised once more, which may round differently.

    A process that compiled both runs the original, and one that loaded only the caller runs the copy. If this fails,
    look for a `fastmath` flag.
    """
    shop, log, kernels = every_channel.shop, tmp_path / "log.jsonl", tmp_path / "kernels"
    log.write_text("\n".join(map(json.dumps, shop.records(range(shop.rounds, shop.rounds + 5)))))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(kernels))
    for start in ("compiled", "loaded"):
        folder = shutil.copytree(every_channel.replayed, tmp_path / start)
        freshrecall("replay", log, "--keep-order", "--data-dir", folder)
        freshrecall("snapshot", tmp_path / f"{start}.snapshot", "--data-dir", folder)
        assert any(kernels.iterdir())
    assert filecmp.cmp(tmp_path / "compiled.snapshot", tmp_path / "loaded.snapshot", shallow=False)
