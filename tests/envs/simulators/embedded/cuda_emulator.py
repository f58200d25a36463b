"""Runs the LLVM IR that the CUDA compiler generates on the CPU, one thread at a time.

This covers the float32 rewrite and the compiler's lowering. It does not cover NVIDIA's back end or the driver.
"""

import ctypes
import math
import re

import llvmlite.binding as llvm
import torch

from skysweep.core.cuda.launcher import compile_kernel

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def define_libdevice_function(match):
    """Return IR that implements one of libdevice's functions by the C library's, with that one's declaration."""
    result_type, name, types = match[1], match[2], [parameter.split()[0] for parameter in match[3].split(",")]
    arguments = ", ".join(f"{kind} %a{index}" for index, kind in enumerate(types))
    host_name, prologue, host_arguments = name, "", arguments
    if name in ("sinpif", "cospif"):
        host_name, prologue, host_arguments = f"{name[:3]}f", "%x = fmul float %a0, 0x400921FB60000000", "float %x"
    return (
        f"declare {result_type} @{host_name}({', '.join(types)})\n"
        f"define {result_type} @__nv_{name}({arguments}) {{\n{prologue}\n"
        f"%result = call {result_type} @{host_name}({host_arguments})\nret {result_type} %result\n}}"
    )


def convert_to_host_ir(ir):
    """Remove the target's attributes. The thread index becomes a global, and the block index is 0."""
    ir = re.sub(r"(?m)^(target |!|attributes ).*| #\d+|, ![\w.]+ !\d+|ptx_kernel ", "", ir)
    ir = ir.replace('call i32 asm "mov.u32 $0, %tid.x;", "=r"()', "load volatile i32, i32* @thread_index")
    ir = re.sub(r'call i32 asm "mov.u32 \$0, %(ctaid|ntid).*', "add i32 0, 0", ir)
    assert " asm " not in ir
    ir = re.sub(r"declare (\w+) @__nv_(\w+)\((.*)\).*", define_libdevice_function, ir)
    return ir + "\n@thread_index = global i32 0\n"


def flatten_arguments(value):
    """Return C values in the kernel's calling convention, in which an array is an MLIR memref descriptor."""
    if isinstance(value, tuple):
        return [field for item in value for field in flatten_arguments(item)]
    if isinstance(value, torch.Tensor):
        return flatten_arguments((value.data_ptr(), value.data_ptr(), 0, *value.shape, *value.stride()))
    return [ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value)]


class CudaEmulator:
    """Each kernel must be launched with the same argument types every time."""

    def __init__(self):
        self.ptx, self._engines = {}, {}

    def launch(self, body, shape, *arguments):
        name, shape = body.__name__, tuple(shape)
        if name not in self.ptx:
            self.ptx[name], ir = compile_kernel(body, shape, arguments)
            machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
            self._engines[name] = llvm.create_mcjit_compiler(llvm.parse_assembly(convert_to_host_ir(ir)), machine)
            self._engines[name].finalize_object()
        engine, values = self._engines[name], flatten_arguments((shape, arguments))
        address = engine.get_function_address(re.search(r"\.entry (\w+)", self.ptx[name])[1])
        run_thread = ctypes.CFUNCTYPE(None, *map(type, values))(address)
        thread_index = ctypes.c_int32.from_address(engine.get_global_value_address("thread_index"))
        for index in range(math.prod(shape) + 3):  # the last block usually has threads to spare
            thread_index.value = index
            run_thread(*values)
