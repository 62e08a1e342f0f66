"""The programs that the suite runs, how to build them, and what is known about their kernels."""

import importlib.util
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
NVCC = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"

# Kernels whose counts depend on timing, most because they poll memory until another block or a copy engine is done.
SPIN_WAITING = re.compile(
    # CUB's single-pass algorithms, where each tile polls its predecessors' status ("decoupled look-back").
    "DeviceScanKernel|DeviceSelectSweepKernel|DeviceRadixSortOnesweepKernel"
    # Its 64-bit additions to shared memory are loops that retry a compare-and-swap.
    "|kernelHistogram1DIlll"
    # Ours whose lanes reconverge at depths of a recursion that depend on scheduling.
    "|^recursion$"
    # Ours that poll a grid barrier, a copy's mbarrier, the register pool and a flag.
    "|^(grid_sync|bulk_copy|wgmma_setmaxnreg|arrive_and_wait|pipeline_roles)$|^_Z8together|^_Z10await_flag"
    # Triton's, which poll the mbarriers of their bulk copies, or the register pool.
    "|^(described_matmul|partitioned_scale|specialised_matmul|self_described_sum)$"
)

# Feature kernels that need not be counted. They must still give the right output, and a reason.
MAY_BE_DECLINED = {"device_printf"}
# The same, where functions are compiled separately.
MAY_BE_DECLINED_IF_LINKED = {"function_pointer", "frames_by_pointer"}

# Symbols of cuBLAS and cuDNN kernels. ncu leaves these out, and warpmeter must not call them the program's own.
NVIDIA_SYMBOLS = (
    "cudnn|cublas|nvjet|xmma|cutlass_[0-9]|cutlass3x|cutlass__|_ZN7cutlass[0-9]+Kernel|splitKreduce"
    "|implicit_convolve|[wd]grad_engine|[wd]grad_alg|winograd"
)


def toolkit():
    return Path(NVCC).resolve().parent.parent


@dataclass(frozen=True)
class Program:
    name: str
    # "workload" (judged for accuracy), "outputs" (not run under ncu), "reference", "features" or "tool".
    kind: str
    # A Python script, or what nvcc compiles.
    source: str
    flags: tuple = ()
    arguments: tuple = ()

    @property
    def python(self):
        return self.source.endswith(".py")

    def command(self, work):
        start = [sys.executable, HERE / self.source] if self.python else [work / self.name]
        return [*start, *self.arguments]

    def build_command(self, work):
        # The nvcc from pip does not look in its own lib folder.
        libraries = toolkit() / "lib"
        return [NVCC, "--cudart=static", f"-L{libraries}", *self.flags, HERE / self.source, "-o", work / self.name]


def marked_lines(source, case):
    """The numbers of the lines of a source file that end in a comment with the case's name."""
    lines = (HERE / source).read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith((f"# {case}", f"// {case}"))]


def target(virtual, code):
    return f"-gencode=arch=compute_{virtual},code={code}"


def features(variant, *flags, cases=""):
    return Program(f"features_{variant}", "features", "programs/features.cu", flags, tuple(cases.split()))


SM_90 = target("90", "sm_90")

PROGRAMS = [
    Program("reference", "reference", "kernels/reference.cu", (SM_90,)),
    Program("operators", "workload", "workloads/torch_operators.py"),
    Program("attention", "workload", "workloads/attention.py"),
    Program("resnet", "workload", "workloads/resnet.py"),
    Program("transformer", "workload", "workloads/transformer.py"),
    Program("triton", "workload", "workloads/triton_kernels.py"),
    Program("jax", "workload", "workloads/jax_functions.py"),
    Program("cupy", "workload", "workloads/cupy_arrays.py"),
    Program("torchvision", "workload", "workloads/vision_operators.py"),
    Program("numba", "workload", "workloads/numba_kernels.py"),
    Program("triton_hopper", "workload", "workloads/triton_hopper.py"),
    Program("heat", "workload", "programs/heat.cu", ("-arch=sm_90",)),
    Program("saturating", "workload", "programs/saturating.cu", (SM_90,)),
    Program("huggingface", "outputs", "workloads/huggingface.py"),
    Program("compiled", "outputs", "workloads/torch_compile.py"),
    Program("pallas", "outputs", "workloads/pallas_kernels.py"),
    Program("serving", "outputs", "workloads/serving.py"),
    Program("graph", "outputs", "workloads/graph_replay.py"),
    Program("hazards", "outputs", "programs/hazards.cu", (SM_90,)),
    features("cubin", SM_90, "-DHOPPER"),
    features("sm90a", target("90a", "sm_90a"), "-DHOPPER", "-DWGMMA", cases="wgmma_setmaxnreg async16 recursion"),
    features("ptx", target("90", "compute_90"), "-DHOPPER"),
    features("default"),
    features("rdc", SM_90, "-DHOPPER", "-DLINKED", "-rdc=true", HERE / "kernels/linked_callee.cu"),
    features(
        "streams",
        SM_90,
        "-DHOPPER",
        "--default-stream=per-thread",
        cases="constant_changed cluster_exchange around_reset many_streams grid_sync",
    ),
    features("debug", SM_90, "-G", cases="predicated atomic_add32 generic_spaces recursion divergent_shuffle"),
]
ONE_KERNEL = Program("one_kernel", "tool", "programs/one_kernel.cu", (SM_90,))
COMPETITOR = Program("competitor", "tool", "programs/competitor.cu", (SM_90,))


def environment(work):
    """Makes the programs repeat their launches exactly, share their compilers' caches, and leave room for others."""
    # OTEL_* could send the metrics somewhere other than the suite's own receiver.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    variables.update(
        CUBLAS_WORKSPACE_CONFIG=":4096:8",
        XLA_FLAGS="--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        JAX_COMPILATION_CACHE_DIR=work / "jax-cache",
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        TRITON_CACHE_DIR=work / "triton-cache",
        TORCHINDUCTOR_CACHE_DIR=work / "inductor-cache",
        HF_HUB_OFFLINE="1",
        CUPY_CACHE_DIR=work / "cupy-cache",
        CUDA_CACHE_PATH=work / "cuda-cache",
        XDG_STATE_HOME=work / "state",
        OMP_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        PYTHONUNBUFFERED="1",
        NO_PROXY="127.0.0.1",
        no_proxy="127.0.0.1",
    )
    # Where PyTorch was installed without bytecode, each process might otherwise compile it again.
    torch = importlib.util.find_spec("torch")
    if torch and torch.cached and not Path(torch.cached).exists():
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        variables["PYTHONPYCACHEPREFIX"] = work / "python-cache"
    return variables
