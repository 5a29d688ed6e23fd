"""Programs as LLVM IR, and the targets that compile it."""
