"""Compiling and launching grid kernels on CUDA devices. It needs the `gpu` extra."""
