import sys

from tests.support.programs import run


def test_a_limit_on_address_space_is_named_with_the_remedy():
    program = "from freshrecall.state.tables.arrays import zeros; zeros(10**10)"
    result = run("sh", "-c", f'ulimit -v 8000000; exec "{sys.executable}" -c "{program}"')
    assert "`ulimit -v` allows 8.2 GB" in result.stderr
    assert "model.max_" in result.stderr
