"""The GPU kernel's own LLVM IR on CPU threads, with NVIDIA's intrinsics replaced.

LLVM optimises it as it does for a card. The card's rough logarithm and sine become exact ones.
"""

import ctypes
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from llvmlite import binding

from annealjax.compiler.llvm import modules
from annealjax.compiler.llvm.cpu import processor
from annealjax.compiler.llvm.gpu import launch
from annealjax.compiler.llvm.gpu.kernel import GpuCompiler, GpuKernel
from annealjax.compiler.llvm.gpu.layout import Card, Layout
from annealjax.loops import cache, gpu

H100 = Card(multiprocessors=132, shared_bytes=227 * 2**10)
T4 = Card(multiprocessors=40, shared_bytes=64 * 2**10)

# Each thread's record: tid, ctaid and nctaid, and then pointers to its thread block's barrier, its
# warp's barrier, its warp's mailboxes and the shared memory.
_FIELDS = 7
_SUPPORT = """
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_barrier_wait(ptr)
define internal i64 @field(i32 %index) {
  %record = call ptr @pthread_getspecific(i32 KEY)
  %address = getelementptr i64, ptr %record, i32 %index
  %value = load i64, ptr %address
  ret i64 %value
}
define internal ptr @pointer(i32 %index) {
  %value = call i64 @field(i32 %index)
  %pointer = inttoptr i64 %value to ptr
  ret ptr %pointer
}
define internal void @wait(i32 %index) {
  %barrier = call ptr @pointer(i32 %index)
  call i32 @pthread_barrier_wait(ptr %barrier)
  ret void
}
define internal void @nvvm.barrier0() {
  call void @wait(i32 3)
  ret void
}
define internal void @nvvm.bar.warp.sync(i32 %mask) {
  call void @wait(i32 4)
  ret void
}
define internal i32 @nvvm.shfl.sync.bfly.i32(i32 %mask, i32 %word, i32 %distance, i32 %last) {
  %thread = call i32 @nvvm.read.ptx.sreg.tid.x()
  %own = and i32 %thread, %last
  %other = xor i32 %own, %distance
  %boxes = call ptr @pointer(i32 5)
  %out = getelementptr i32, ptr %boxes, i32 %own
  %in = getelementptr i32, ptr %boxes, i32 %other
  store i32 %word, ptr %out
  call void @wait(i32 4)
  %received = load i32, ptr %in
  call void @wait(i32 4)
  ret i32 %received
}
""" + "".join(
    f"""define internal i32 @nvvm.read.ptx.sreg.{name}.x() {{
  %value = call i64 @field(i32 {index})
  %word = trunc i64 %value to i32
  ret i32 %word
}}
"""
    for index, name in enumerate(["tid", "ctaid", "nctaid"])
)
_REPLACED = {
    r"@llvm\.nvvm\.lg2\.approx\.ftz\.f": "@llvm.log2.f32",
    r"@llvm\.nvvm\.(\w+)\.approx\.ftz\.f": r"@llvm.\1.f32",
    r"(?m)^declare .* @llvm\.nvvm.*$|^@shared = .*$|ptx_kernel |__nv_": "",
    r"@llvm\.nvvm": "@nvvm",
    r"addrspacecast ptr addrspace\(3\) @shared to ptr": "call ptr @pointer(i32 6)",
}

_LIBC, _KEY = ctypes.CDLL(None), ctypes.c_uint()
_LIBC.pthread_key_create(ctypes.byref(_KEY), None)


@lru_cache(maxsize=16)
def _loaded(kernel: GpuKernel) -> processor.Loaded:
    text = kernel.text
    for pattern, replacement in _REPLACED.items():
        text = re.sub(pattern, replacement, text)
    # A function may now be declared twice.
    declared = r"(?m)^declare .*$"
    text = "\n".join([*set(re.findall(declared, text)), re.sub(declared, "", text)])
    text += _SUPPORT.replace("KEY", str(_KEY.value))
    host = processor.host()
    machine = binding.Target.from_triple(host.triple).create_target_machine(
        host.name, host.features
    )
    with modules.compiling(text, machine) as (module, _):
        modules.optimize(module, machine)
        text = str(module)
    return processor.Loaded(processor.compile_object(text, host), host)


def _barrier(threads: int) -> np.ndarray:
    barrier = np.zeros(16, np.int64)
    _LIBC.pthread_barrier_init(ctypes.c_void_p(barrier.ctypes.data), None, threads)
    return barrier


def _run(kernel: GpuKernel, code: processor.Loaded, blocks: int, arrays: list[np.ndarray]) -> None:
    """One CPU thread for each thread of a block, and one block after another."""
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(code.address("kernel"))
    pointers = [array.ctypes.data for array in arrays]
    warps = [(_barrier(32), np.zeros(32, np.int32)) for _ in range(kernel.threads // 32)]
    # Memory starts as NaN, so that reading what was never written shows.
    everyone, shared = _barrier(kernel.threads), np.full(kernel.shared_bytes + 64, 255, np.uint8)
    arrays[-1].fill(255)

    def thread(number: int) -> None:
        places = [each.ctypes.data for each in (everyone, *warps[number // 32], shared)]
        record = (ctypes.c_int64 * _FIELDS)(number, 0, blocks, *places)
        _LIBC.pthread_setspecific(_KEY, record)
        for record[1] in range(blocks):
            function(*pointers)
            _LIBC.pthread_barrier_wait(ctypes.c_void_p(places[0]))

    threads = [threading.Thread(target=thread, args=(i,)) for i in range(kernel.threads)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    if (shared[kernel.shared_bytes :] != 255).any() or arrays[-1][-1] != 255:
        raise MemoryError("the kernel wrote past the end of its memory")


def _launch(
    kernel: GpuKernel, blocks: int, operands: Sequence[Any], results: Any, aliases: dict[int, int]
) -> Any:
    code = _loaded(kernel)

    def on_host(_: Any, outputs: Any, *inputs: Any) -> None:
        _run(kernel, code, blocks, [np.asarray(each) for each in (*inputs, *outputs)])

    return buffer_callback(on_host, results, input_output_aliases=aliases)(*operands)


@contextmanager
def with_layout(layout: Layout | str | None) -> Iterator[None]:
    """Fix the layout, unless it is "chosen". None is the unrolled kernel."""
    with ExitStack() as stack:
        if layout != "chosen":
            stack.enter_context(mock.patch.object(GpuCompiler, "choose", lambda *_: layout))
        # What was compiled for one layout would be found again for the next.
        stack.callback(cache.clear)
        cache.clear()
        yield


@contextmanager
def emulating(layout: Layout | str | None = "chosen", card: Card = H100) -> Iterator[None]:
    """Treat CPU devices as cards, with the layout as for `with_layout`."""
    with (
        mock.patch.object(gpu, "card_of", lambda _: card),
        mock.patch.object(launch, "launch", _launch),
        mock.patch.object(gpu.ptx, "libdevice", lambda: Path(os.devnull)),
        with_layout(layout),
    ):
        yield
