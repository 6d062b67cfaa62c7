"""Shorter ways through numba's compiler, for kernels that are built of many small functions.

numba optimises and assembles each function again with every one above it. Here a leaf is only
translated, and the kernel at the top links all of its leaves and optimises them once.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import PassManager

# Leaves have no closures, array expressions or literal unrolling for the other passes to find.
_LEAF_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class LeafCompiler(Compiler):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("leaf")
        for step in _LEAF_PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]

    def compile_extra(self, func: Any) -> Any:
        context = self.state.targetctx  # a copy, for this function alone
        self.state.library = _LeafLibrary(context.codegen(), func.__qualname__)
        context.get_executable = _no_entry_point
        return super().compile_extra(func)


class LanesCompiler(Compiler):
    """For a kernel whose callees are leaves."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LanesLibrary(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class _LeafLibrary(JITCodeLibrary):
    def add_llvm_module(self, ll_module: Any) -> None:
        self._final_module.link_in(ll_module)

    def finalize(self) -> None:
        self._finalized = True


class _LanesLibrary(JITCodeLibrary):
    def finalize(self) -> None:
        self._linking_libraries = _callers_first(self)[1:]
        super().finalize()

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        # Loops in lanes fill the registers as they are written, and spill if they are unrolled.
        tuning.loop_unrolling = tuning.loop_interleaving = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def _callers_first(top: Any) -> list[Any]:
    """The linker drops a function that nothing has asked for yet."""
    callees_first: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in callees_first:
            if isinstance(library, _LeafLibrary | _LanesLibrary):
                for callee in library._linking_libraries:
                    visit(callee)
            callees_first[library] = None

    visit(top)
    return list(reversed(callees_first))


def _no_entry_point(library: Any, *_: Any) -> Any:
    """numba files a function under a builtin that runs it. This one refuses any argument."""
    library.finalize()
    return library.__sizeof__
