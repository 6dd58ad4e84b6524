"""Checks of the GPU. Each decides from facts that are passed in, and reads nothing from a device."""

from collections.abc import Collection, Sequence

from dsparity.doctor.checkup import GIB, Check, size
from dsparity.doctor.driver import Driver, Gpu
from dsparity.doctor.host import lacking
from dsparity.schemas.errors import Unequipped
from dsparity.versions import toolchain

# An idle data-centre GPU reports several hundred MiB in use, which its driver reserves.
_IDLE_BYTES = GIB
_IDLE_PERCENT = 5


def driver_against_cuda(driver: Driver | str, torch_cuda: str | None, usable: Sequence[str], required: bool) -> Check:
    """`usable` names the GPUs on which torch ran a kernel. Having none is an error only where one is `required`."""
    if usable:
        about = f"driver {driver.version} (CUDA {_dotted(driver.cuda)})" if isinstance(driver, Driver) else "a driver"
        names = ", ".join(f"{usable.count(name)} x {name}" for name in dict.fromkeys(usable))
        return Check(name="driver", status="ok", found=f"{about} runs torch's CUDA {torch_cuda} on {names}")
    if isinstance(driver, str) or not driver.gpus:
        found = f"no GPU was found (NVML: {driver if isinstance(driver, str) else 'no devices'})"
        fix = "to use one, install NVIDIA's driver; in Docker, add --gpus all"
        if torch_cuda is None:
            fix += "; and install a CUDA build of torch"
    elif torch_cuda is None:
        found, fix = (
            f"there is a GPU ({driver.gpus[0].name}), but torch is a CPU build",
            "install a CUDA build of torch",
        )
    elif driver.cuda[0] < _major_minor(torch_cuda)[0]:
        found = f"driver {driver.version} supports CUDA {_dotted(driver.cuda)}, and torch needs {torch_cuda}"
        fix = f"update the driver, or install a torch built for CUDA {driver.cuda[0]}"
    else:
        found = f"driver {driver.version} lists a GPU ({driver.gpus[0].name}), but torch cannot run a kernel on it"
        fix = "check CUDA_VISIBLE_DEVICES, that the GPU has free memory, and that this torch supports its architecture"
    if required:
        return Check(name="driver", status="error", found=found, fix=fix)
    return Check(name="driver", status="warn", found=f"{found}, so scenarios run on the CPU", fix=fix)


def nvcc(torch_cuda: str) -> Check:
    try:
        path = toolchain.require_nvcc(torch_cuda)
    except Unequipped as lack:
        return lacking("nvcc", lack)
    if not (release := ".".join(toolchain.release_of(path))):
        return Check(name="nvcc", status="error", found=f"{path} does not give its version", fix=toolchain.NVCC_ADVICE)
    found = f"{path} is CUDA {release}, and torch was built with {torch_cuda}"
    ours, torchs = _major_minor(release), _major_minor(torch_cuda)
    if ours == torchs:
        return Check(name="nvcc", status="ok", found=found)
    who = "some releases of DeepSpeed refuse" if ours[0] == torchs[0] else "DeepSpeed refuses"
    found = f"{found}: {who} to build CUDA ops so, and scenarios that need one are skipped"
    return Check(name="nvcc", status="warn", found=found, fix=toolchain.NVCC_ADVICE)


def compute_mode(exclusive: bool, ranks_share: bool) -> Check:
    if not exclusive:
        return Check(name="compute mode", status="ok", found="a GPU takes several processes")
    effect = "ranks cannot share one" if ranks_share else "the reference runs after the ranks, and `compare` is noisier"
    return Check(
        name="compute mode",
        status="error" if ranks_share else "warn",
        found=f"a GPU is in Exclusive-Process mode, so {effect}",
        fix="run `nvidia-smi -c DEFAULT` as root" + (", or use no more ranks than GPUs" if ranks_share else ""),
    )


def own_process(driver: Driver | str, pid: int) -> Check:
    """`driver` was read by the process `pid`, while it held memory on a GPU."""
    if isinstance(driver, str):
        found = f"NVML does not answer ({driver}), so GPU memory is not measured"
        fix = "install the driver's libnvidia-ml; in Docker, add `utility` to NVIDIA_DRIVER_CAPABILITIES"
        return Check(name="NVML", status="warn", found=found, fix=fix)
    if any((gpu.processes or {}).get(pid) for gpu in driver.gpus):
        return Check(name="NVML", status="ok", found="it lists our process, so GPU memory is measured for each rank")
    found = "it does not list our process, so GPU memory is the device's use above idle"
    return Check(name="NVML", status="warn", found=found, fix="give Docker --pid host, or keep the GPU to this run")


def other_processes(driver: Driver, visible: Collection[str]) -> Check:
    """`driver` was read before any rank started. `visible` holds torch's UUIDs, which lack NVML's prefix."""
    # A MIG slice has a UUID of its own, so there every GPU counts.
    ours = [gpu for gpu in driver.gpus if gpu.uuid.removeprefix("GPU-") in visible] or driver.gpus
    if uses := [f"GPU {gpu.index} {use}" for gpu in ours if (use := _use(gpu))]:
        found = f"{'; '.join(uses)}: step times and GPU memory will be disturbed"
        fix = "wait for them to end, or choose idle GPUs with CUDA_VISIBLE_DEVICES"
        return Check(name="other processes", status="warn", found=found, fix=fix)
    if all(gpu.processes is None and gpu.used_bytes is None for gpu in ours):
        found = "NVML does not say who uses the GPU"
        return Check(name="other processes", status="warn", found=found, fix="look with nvidia-smi on the host")
    return Check(name="other processes", status="ok", found="the GPUs are idle")


def _use(gpu: Gpu) -> str | None:
    if gpu.processes:
        return f"runs pid {', '.join(map(str, gpu.processes))}"
    # In a container NVML hides the processes of others, but not what they use.
    if (gpu.used_bytes or 0) > _IDLE_BYTES:
        return f"has {size(gpu.used_bytes or 0)} in use"
    return f"is {gpu.busy_percent}% busy" if (gpu.busy_percent or 0) > _IDLE_PERCENT else None


def _major_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
