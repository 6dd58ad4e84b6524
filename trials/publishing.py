"""What `dsparity publish` costs as a history grows: python -m trials.publishing [SCENARIOS COMMITS]"""

import contextlib
import os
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
MOST_RATIO = 10.0
MOST_BYTES = 2 * 10**9
#: Publishing again with one more commit may take this share of the first publishing.
MOST_SHARE = 0.1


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
    one_more: Cost

    @property
    def ratio(self) -> float:
        return self.whole.seconds / self.tenth.seconds

    @property
    def share(self) -> float:
        return self.one_more.seconds / self.whole.seconds

    @property
    def holds(self) -> bool:
        return self.ratio <= MOST_RATIO and self.whole.peak_bytes < min(MOST_BYTES, MOST_RATIO * self.tenth.peak_bytes)


def measure(scenarios: int = 500, commits: int = 200) -> Scaling:
    """Publishes a made-up history and one a tenth as long, each on an empty cache; then one commit more."""
    tenth, _ = _costs(scenarios, commits // 10)
    return Scaling(tenth, *_costs(scenarios, commits))


def _costs(scenarios: int, commits: int) -> tuple[Cost, Cost]:
    with tempfile.TemporaryDirectory(prefix="dsparity-") as name:
        folder, costs = Path(name), []
        repository, hashes = synthetic.repository(folder / "repository.git", ["Made up"] * (commits + 1))
        for commit, records in zip(hashes, synthetic.history(scenarios, commits + 1), strict=True):
            synthetic.store(folder / "results", commit, records)
            costs += [_cost(folder, repository.name)] if commit in hashes[-2:] else []
        return costs[0], costs[1]


def _cost(folder: Path, repository: str) -> Cost:
    command = [sys.executable, "-m", "dsparity", "publish", "--out", str(folder), "--repo", repository]
    started, spent, peak = time.monotonic(), _cpu_seconds(), 0
    env = os.environ | {"DSPARITY_CACHE": str(folder / "cache")}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            time.sleep(0.05)
    seconds = time.monotonic() - started
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    site = sum(file.stat().st_size for file in (folder / "html").rglob("*") if file.is_file())
    return Cost(seconds=seconds, cpu_seconds=_cpu_seconds() - spent, peak_bytes=peak, site_bytes=site)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    scaling = measure(*map(int, sys.argv[1:]))
    for name, cost in (("a tenth", scaling.tenth), ("all commits", scaling.whole), ("one more", scaling.one_more)):
        sizes = f"{cost.peak_bytes / 1e6:.0f} MB of memory, a site of {cost.site_bytes / 1e6:.0f} MB"
        print(f"{name}: {cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), {sizes}")
    print(f"{scaling.ratio:.1f} times as long, and {scaling.whole.cpu_seconds / scaling.tenth.cpu_seconds:.1f} the CPU")
    print(f"target: at most {MOST_RATIO:g} times as long, and under {MOST_BYTES / 1e9:g} GB")
    print(f"one more commit takes {scaling.share:.2f} of the time; target: {MOST_SHARE:g}")
    return 0 if scaling.holds and scaling.share <= MOST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
