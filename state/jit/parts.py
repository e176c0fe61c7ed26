"""The first half of compiling: a function is typed and lowered to LLVM's IR once, as a part, and no further.

numba would link, optimise and generate code for each function, and all that again in each of its callers.
"""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import _dynfunc
from numba.core import codegen, compiler, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.ir import Assign
from numba.core.typed_passes import NativeLowering


class Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """What is added is optimised only as far as makes it small."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self.codegen._pass_builder())


class Part(Library):
    """A function's IR, and the libraries of those that it calls."""

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """With all that it calls, each once."""
        reached = [self]
        for library in reached:
            if isinstance(library, Part):
                reached += [called for called in dict.fromkeys(library._linking_libraries) if called not in reached]
        module = self._final_module.clone()
        # Other libraries give only those of their functions that are called already, so they come last.
        for library in sorted(reached[1:], key=lambda library: not isinstance(library, Part)):
            own = library._final_module if isinstance(library, Part) else library._get_module_for_linking()
            module.link_in(own, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr
        return module


class _Flags(compiler.Flags):  # type: ignore[misc]
    """Typing looks its results up by flags, and numba's own are slow to compare."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Flags) and self._values == other._values


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def extract_value(self, aggregate: Any, index: Any, name: str = "") -> Any:
        """A tuple arrives as hundreds of fields, is put together, and is taken apart again for each call."""
        path = list(index) if isinstance(index, list | tuple) else [index]
        while isinstance(aggregate, ir.InsertValue) and len(path) == len(aggregate.indices):
            if list(aggregate.indices) == path:
                return aggregate.value
            aggregate = aggregate.aggregate
        return super().extract_value(aggregate, index, name)


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Writes less IR for the same code."""

    def init(self) -> None:
        """What only the first block assigns, such as an argument, is not copied to the stack and back for each use."""
        super().init()
        if not self.func_ir.func_id.is_generator:
            assigned = {
                at: [step.target.name for step in block.find_insts(Assign)] for at, block in self.blocks.items()
            }
            times = Counter(chain.from_iterable(assigned.values()))
            self._singly_assigned_vars |= {name for name in assigned[self.firstblk] if times[name] == 1}

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder.__class__ = _Builder

    def delvar(self, name: str) -> None:
        """Kernels count no references."""


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "freshrecall_lowering"
    lowering_class = _Lower


class PartCompiler(compiler.Compiler):  # type: ignore[misc]
    """Its result can be called by other kernels only."""

    def define_pipelines(self) -> list[Any]:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [(_Lowering if step is NativeLowering else step, text) for step, text in pipeline.passes]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = Part(state.targetctx.codegen(), function.__qualname__)
        state.flags = _Flags(state.flags)
        state.flags.no_compile = state.flags.no_cpython_wrapper = True
        part = super().compile_extra(function)
        # numba knows a compiled function by its entry point, so it needs one, though that leads nowhere.
        key = _dynfunc.make_function(part.fndesc.lookup_module(), function.__name__, "", 0, part.environment, ())
        state.targetctx.insert_user_function(key, part.fndesc, [part.library])
        return part._replace(entry_point=key, type_annotation=None, metadata={})  # those two hold all of numba's IR
