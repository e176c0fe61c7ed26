"""Parts, programs and their entries. They stand on private parts of numba, and these tests fail if those change."""

import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core import event

from freshrecall.state.jit import kernel as kernels
from freshrecall.state.jit.cache import KernelCache
from freshrecall.state.jit.kernel import inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.parts import Library
from freshrecall.state.jit.steps import Bound, Stages

ROW = np.dtype([("count", "i1"), ("score", "f8")], align=True)


class Tables(NamedTuple):
    values: np.ndarray
    nested: tuple
    unused: np.ndarray


def tables():
    return Tables(np.arange(4.0), (True, (), None, np.array([(2, 0.5)], ROW)[0], np.ones((2, 3), np.int8)), np.ones(1))


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    monkeypatch.setattr(KernelCache, "load_overload", lambda *_: None)
    monkeypatch.setattr(KernelCache, "save_overload", lambda *_: None)
    monkeypatch.setattr(kernels, "_entries", {})


def total_of(tables):
    on, _, _, row, grid = tables.nested
    return tables.values[3] + on * row.count * row.score + grid[1, 2]


def test_a_function_is_lowered_once_and_only_what_python_calls_becomes_machine_code():
    total = kernel(total_of)

    @kernel
    def doubled(tables):
        return 2 * total(tables)

    with event.install_recorder("numba:compile") as recorder:
        assert doubled(tables()) == 10
        assert not total.signatures
        assert total(tables()) == 5
    assert sum(step.is_start and step.data["dispatcher"] is total.part for _, step in recorder.buffer) == 1
    [part], [program] = total.part.overloads.values(), doubled.overloads.values()
    assert not part.library.get_pointer_to_function(part.fndesc.llvm_func_name)
    visible = [function for function in program.library.get_defined_functions() if function.linkage.name != "internal"]
    assert [function.name for function in visible] == [program.fndesc.llvm_cpython_wrapper_name]
    assert gc.isenabled()


def test_a_tuple_that_is_passed_on_is_not_copied_or_taken_apart(monkeypatch):
    total, written, add = inlined(total_of), {}, Library.add_ir_module

    def noted(library, module):
        written[library.name.rpartition(".")[2]] = str(module)
        add(library, module)

    @kernel
    def passes_on(tables, on: bool):
        return total(tables) if on else 0.0

    monkeypatch.setattr(Library, "add_ir_module", noted)
    assert passes_on(tables(), True) == 5
    assert "insertvalue" in written["passes_on"]
    assert "extractvalue {" not in written["passes_on"]
    assert "alloca {{" not in written["passes_on"]


@pytest.mark.skipif(numba.config.OPT < 3, reason="the checked mode optimises less")
def test_a_program_is_fully_optimised():
    @long_kernel
    def scale(values):
        for n in range(len(values)):
            values[n] *= 3

    scale(np.ones(3))
    assert " x double>" in scale.inspect_llvm(scale.signatures[0])


def test_a_pinned_kernel_refuses_a_tuple_of_another_shape():
    total = pinned(kernel(total_of))
    assert total(tables()) == 5
    for wrong in (None, (), tables()._replace(unused=None), tables()._replace(unused=np.ones(1, np.float32))):
        with pytest.raises(TypeError):
            total(wrong)


def test_one_kernel_serves_python_and_steps_with_its_last_argument_bound_or_not():
    @kernel
    def add(out, number: int):
        out[0] += number

    add(out := np.zeros(1), 1)
    Stages([[Bound(add, out, 20), Bound(add, out)]]).run(0, 300)
    assert out[0] == 321
    with pytest.raises(TypeError, match="nothing or an int"):
        Bound(kernel(total_of), tables())


@numba.njit
def halved(number):
    return number // 2


@kernel
def is_even(number: int):
    return True if number == 0 else is_odd(number - 1)


@kernel
def is_odd(number: int):
    print("odd?", number)
    return False if number == 0 else is_even(number - 1)


@kernel
def bits(number: int):
    if number < 0:
        raise ValueError("negative")
    return 0 if number == 0 else 1 + bits(halved(number))


@kernel
def bits_or_infinity(number: int):
    try:
        return bits(number)
    except Exception:
        return 1 / (number - number)


@kernel
def count_down(unused: int, number: int):
    return 0 if number == 0 else count_down(unused, number - 1) + count_down(unused, number - 1) + 1


def test_a_plain_numba_function_gets_its_own_copy_of_a_kernel():
    """A program's copy has lost the arguments that it does not use."""
    assert count_down(1, 3) == 7
    assert numba.njit(lambda number: count_down(1, number))(3) == 7


def test_kernels_can_print_recurse_raise_and_call_plain_numba_functions(capsys):
    assert (is_even(2), capsys.readouterr().out) == (True, "odd? 1\n")
    assert (bits_or_infinity(5), bits_or_infinity(-1)) == (3, np.inf)
