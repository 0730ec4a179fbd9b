"""Writes LLVM IR as text: control flow, scalars, vectors, and a kernel's frame."""
