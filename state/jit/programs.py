"""The second half of compiling: a part, all that it calls and an entry are optimised together, once, into a program."""

from __future__ import annotations

import copy
import gc
from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler, types, typing
from numba.core.codegen import RuntimeLinker

from freshrecall.state.jit.entries import python_entry, step_entry
from freshrecall.state.jit.parts import Library


class _Program(Library):
    def __init__(self, generator: Any, entry: str) -> None:
        super().__init__(generator, entry)
        self.enable_object_caching()

    def _optimize_final_module(self) -> None:
        """With only the entry in sight, LLVM first drops the many arguments that are never used."""
        module, builder = self._final_module, self.codegen._pass_builder()
        # Functions that call each other do so through addresses, which numba looks up by name.
        in_sight = {self.name, *(value.name.removeprefix(RuntimeLinker.PREFIX) for value in module.global_variables)}
        for function in module.functions:
            if function.is_declaration or function.name in in_sight:
                function.linkage = llvm.Linkage.external
            else:  # under its own name, the loader would hand this altered copy to code that is loaded later
                function.linkage, function.name = llvm.Linkage.internal, f"{function.name}.copy"
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_dead_arg_elimination_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, builder)
        builder = self.codegen._pass_builder()  # each serves one run
        builder.getModulePassManager().run(module, builder)


class ProgramCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """Its result is for Python to call."""

    def __init__(self, parts: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._parts = parts  # their dispatcher

    def compile_extra(self, _: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # looking for garbage again and again would add a tenth to the time
        try:
            return self._program()
        finally:
            if collecting:
                gc.enable()

    def _program(self) -> Any:
        state, part = self.state, self._part()
        description, module = copy.copy(part.fndesc), state.targetctx.create_module("entry")
        self._write_entry(module, part, description)
        program = _Program(state.targetctx.codegen(), description.llvm_cpython_wrapper_name)
        program.add_ir_module(module)
        program.add_linking_library(part.library)
        entry_point = state.targetctx.get_executable(program, description, part.environment)
        signature = typing.signature(part.signature.return_type, *state.args)
        result = part._replace(
            library=program, fndesc=description, entry_point=entry_point, signature=signature, metadata={}
        )
        for environment in result._find_referenced_environments():  # `print` needs its function's
            program.codegen.set_env(environment.env_name, environment)
        return result

    def _part(self, *more: Any) -> Any:
        self._parts.compile(kinds := (*self.state.args, *more))
        return self._parts.overloads[kinds]

    def _write_entry(self, module: Any, part: Any, description: Any) -> None:
        python_entry(self.state.targetctx, module, part, self.state.flags.release_gil)


class StepCompiler(ProgramCompiler):
    """Its result packs the arguments of a step. One more parameter, if there is one, gets the step's number."""

    def _part(self, *_: Any) -> Any:
        function = self._parts.py_func
        part = super()._part(*[types.int64][: function.__code__.co_argcount - len(self.state.args)])
        if part.signature.return_type not in (types.none, types.int64):
            raise TypeError(f"{function.__name__} must give nothing or an int, to be a step")
        return part

    def _write_entry(self, module: Any, part: Any, description: Any) -> None:
        description.mangled_name += f"step{len(self.state.args)}"  # the part may have other programs
        step_entry(self.state.targetctx, module, part, self.state.args, description.llvm_cpython_wrapper_name)
