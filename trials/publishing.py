"""What `dsparity publish` costs as a history grows: python -m trials.publishing [SCENARIOS COMMITS]"""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from trials import synthetic

#: At ten times the commits, publishing may take this many times as long, and this much memory.
MOST_RATIO = 12.0
MOST_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Cost:
    seconds: float
    #: Of all its processes. Other work on the machine disturbs this less than it does `seconds`.
    cpu_seconds: float
    #: The peak of all its processes' RSS together, which counts shared pages more than once.
    peak_bytes: int
    site_bytes: int


@dataclass(frozen=True)
class Scaling:
    tenth: Cost
    whole: Cost

    @property
    def ratio(self) -> float:
        return self.whole.seconds / self.tenth.seconds

    @property
    def holds(self) -> bool:
        return self.ratio <= MOST_RATIO and self.whole.peak_bytes < MOST_BYTES


def measure(scenarios: int = 500, commits: int = 200) -> Scaling:
    """Publishes a made-up history, and one a tenth as long."""
    return Scaling(tenth=_cost(scenarios, commits // 10), whole=_cost(scenarios, commits))


def _cost(scenarios: int, commits: int) -> Cost:
    with tempfile.TemporaryDirectory(prefix="dsparity-") as folder:
        repository = synthetic.tracked(Path(folder), scenarios, commits)
        command = [sys.executable, "-m", "dsparity", "publish", "--out", folder, "--repo", repository.name]
        started, spent, peak = time.monotonic(), _cpu_seconds(), 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
                time.sleep(0.05)
        seconds = time.monotonic() - started
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        site = sum(file.stat().st_size for file in Path(folder, "html").rglob("*") if file.is_file())
        return Cost(seconds=seconds, cpu_seconds=_cpu_seconds() - spent, peak_bytes=peak, site_bytes=site)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    scaling = measure(*map(int, sys.argv[1:]))
    for name, cost in (("a tenth of the commits", scaling.tenth), ("all commits", scaling.whole)):
        sizes = f"{cost.peak_bytes / 1e6:.0f} MB of memory, a site of {cost.site_bytes / 1e6:.0f} MB"
        print(f"{name}: {cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), {sizes}")
    print(f"{scaling.ratio:.1f} times as long, and {scaling.whole.cpu_seconds / scaling.tenth.cpu_seconds:.1f} the CPU")
    print(f"target: at most {MOST_RATIO:g} times as long, and under {MOST_BYTES / 1e9:g} GB")
    return 0 if scaling.holds else 1


if __name__ == "__main__":
    sys.exit(main())
