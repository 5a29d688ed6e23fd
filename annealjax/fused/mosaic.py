"""Scalar operations for one GPU thread. Everything that depends on Mosaic's internals is here.

Pallas lacks fused multiply-adds, `floor` and branches that differ between threads, and rounds its
divisions loosely. So each run of operations is written as MLIR, inside one `inline_mgpu`.
"""
# MLIR's type stubs describe its generated classes, and not the builders that replace them.
# mypy: disable-error-code="call-arg, arg-type, attr-defined"

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu
from jax.extend.mlir import ir
from jaxlib.mlir.dialects import arith, math, scf, vector

from annealjax.fused.scalar import BOOL, COMPARISONS, Fragment, Scalar, conversion, family

THREADS = 128

# Each entry has the operation for floats, for signed integers and for unsigned ones.
_OPERATIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (arith.addf, arith.addi, arith.addi),
    "sub": (arith.subf, arith.subi, arith.subi),
    "mul": (arith.mulf, arith.muli, arith.muli),
    "div": (arith.divf, arith.divsi, arith.divui),
    "rem": (arith.remf, arith.remsi, arith.remui),
    "max": (arith.maximumf, arith.maxsi, arith.maxui),
    "min": (arith.minimumf, arith.minsi, arith.minui),
    "and": (arith.andi,) * 3,
    "or": (arith.ori,) * 3,
    "xor": (arith.xori,) * 3,
    "shift_left": (arith.shli,) * 3,
    "shift_right_logical": (arith.shrui,) * 3,
    "shift_right_arithmetic": (arith.shrsi,) * 3,
    "select": (arith.select,) * 3,
    "copy": (lambda x: x,) * 3,
    "abs": (math.absf, math.absi),
    "neg": (arith.negf,),
    "round": (math.roundeven,),
    **{name: (getattr(math, name),) for name in ("sqrt", "floor", "ceil", "fma")},
}
_CONVERSIONS = {
    "fpext": "extf",
    "fptrunc": "truncf",
    "sext": "extsi",
    "zext": "extui",
    "trunc": "trunci",
}
_LIBRARY = {"pow": math.powf, "rem": arith.remf}


def kernel(body: Callable[..., None], outputs: Any, blocks: int, interpret: bool) -> Any:
    """A Mosaic GPU kernel of `blocks` blocks, each of `THREADS` threads."""
    # Lane semantics lower hundreds of times faster than the default. No thread reads what
    # another writes, so they need no barriers.
    options = mosaic_gpu.CompilerParams(
        lowering_semantics=mosaic_gpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=True
    )
    return mosaic_gpu.kernel(
        body,
        out_type=outputs,
        grid=(blocks,),
        grid_names=("block",),
        compiler_params=options,
        interpret=_interpreter() if interpret else None,
    )


def _interpreter() -> Any:
    # JAX 0.10 has no public name for this.
    from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams

    return InterpretGPUParams()


def evaluate(fragment: Fragment, inputs: Mapping[Scalar, Array]) -> list[Array]:
    """The wanted scalars in every thread. An input has a value for each thread, or one for all."""
    wanted = fragment.wanted
    each = mosaic_gpu.Layout.WG_STRIDED((THREADS,), vec_size=1)
    layouts = [each if x.shape else mosaic_gpu.Layout.WG_SPLAT(()) for x in inputs.values()]
    results = [mosaic_gpu.ShapeDtypeStruct((THREADS,), x.dtype, layout=each) for x in wanted]

    @mosaic_gpu.inline_mgpu(arg_types=layouts, return_type=results)
    def block(_context: Any, *arrays: Any) -> list[Any]:
        known = dict(zip(inputs, map(_from_registers, arrays), strict=True))
        values = fragment.run(known, _constant, _operation)
        return list(map(_to_registers, values, (x.dtype for x in wanted)))

    return block(*inputs.values())


def _from_registers(array: Any) -> Any:
    [register] = array.registers.flat
    return vector.extract(register, [], [0]) if array.shape else register


def _to_registers(value: Any, dtype: np.dtype) -> Any:
    registers = np.empty(1, object)
    registers[0] = vector.broadcast(ir.VectorType.get((1,), value.type), value)
    layout = mgpu.WGStridedFragLayout((THREADS,), vec_size=1)
    signed = mgpu.utils.is_signed(dtype)
    return mgpu.FragmentedArray(_registers=registers, _layout=layout, _is_signed=signed)


def _type(dtype: np.dtype) -> Any:
    return mgpu.utils.dtype_to_ir_type(dtype)


def _constant(value: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return arith.constant(_type(dtype), float(value))
    return arith.constant(_type(dtype), int(np.asarray(value).astype(f"i{dtype.itemsize}")))


def _operation(scalar: Scalar, operands: list[Any]) -> Any:
    name, dtype = scalar.operation, scalar.operands[-1].dtype
    if name in COMPARISONS:
        return _compare(name, dtype, *operands)
    if name == "not":
        return arith.xori(operands[0], _constant(True if dtype == BOOL else -1, dtype))
    if name == "neg" and dtype.kind != "f":
        return arith.subi(_constant(0, dtype), operands[0])
    if name == "bitcast":
        return arith.bitcast(_type(scalar.dtype), operands[0])
    if name == "convert":
        return _convert(operands[0], dtype, scalar.dtype)
    if name == "library":
        return _library(scalar.detail, operands)
    if name == "unless":
        return _unless(scalar.detail, *operands)
    return _OPERATIONS[name][family(dtype)](*operands)


def _compare(name: str, dtype: np.dtype, left: Any, right: Any) -> Any:
    if dtype.kind == "f":
        predicate = arith.CmpFPredicate["UNE" if name == "ne" else f"O{name.upper()}"]
        return arith.cmpf(predicate, left, right)
    sign = "" if name in ("eq", "ne") else "s" if dtype.kind == "i" else "u"
    return arith.cmpi(arith.CmpIPredicate[sign + name], left, right)


def _convert(value: Any, source: np.dtype, target: np.dtype) -> Any:
    name = conversion(source, target)
    return getattr(arith, _CONVERSIONS.get(name, name))(_type(target), value)


def _library(name: str, operands: Sequence[Any]) -> Any:
    return (_LIBRARY.get(name) or getattr(math, name))(*operands)


def _unless(name: str, rare: Any, usual: Any, *operands: Any) -> Any:
    branch = scf.IfOp(rare, [usual.type], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.yield_([_library(name, operands)])
    with ir.InsertionPoint(branch.else_block):
        scf.yield_([usual])
    return branch.results[0]
