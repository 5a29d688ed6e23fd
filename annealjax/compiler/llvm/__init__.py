"""Programs as LLVM IR, and the targets that compile it."""

import threading

LLVM_LOCK = threading.Lock()
"""Held while compiling, since LLVM's options belong to the whole process."""
