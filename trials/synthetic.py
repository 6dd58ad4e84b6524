"""A made-up history of any size, stored as `dsparity track` stores a real one. Nothing here was measured."""

import json
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asv.benchmarks import Benchmarks
from asv.machine import Machine
from asv.results import Results
from asv.runner import BenchmarkResult

from dsparity.asv_plugin import suite
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Flow, Metrics
from dsparity.schemas.models import Mlp
from dsparity.schemas.provenance import Hardware, Placement, Provenance, Revision, Stack
from dsparity.schemas.record import Record
from dsparity.schemas.training import Training
from dsparity.schemas.verdict import Margin
from dsparity.storage.files import write_whole
from dsparity.storage.results import RecordFolder
from dsparity.storage.series import Series
from dsparity.training.features.precision.dtypes import PRECISIONS
from dsparity.versions.git import Repository, git

SERIES = Series(machine="made-up", python="3.11", facts={"torch": "2.13.0", "backend": "gloo", "ranks": "2"})

_FAMILIES = ("zero", "offload", "autocast", "training", "ulysses")
_MEASURES = [name.removeprefix("track_") for name in dir(suite.Trainings) if name.startswith("track_")]
_QUANTITIES = ("loss", "output", "gradient", "gradient scale", "update", "second moment")
_START = 1_700_000_000
_PROVENANCE = Provenance(
    dsparity="0",
    deepspeed=Revision(version="0", digest="0"),
    hardware=Hardware(arch="x86_64", cpu="made up", cores=2, ram_gib=8),
    stack=Stack(python="3.11", torch="2.13.0", transformers="5"),
    placement=Placement(device="cpu", backend="gloo", ranks=2),
    seed=0,
)


def repository(path: Path, subjects: Sequence[str]) -> tuple[Repository, list[str]]:
    """A line of empty commits, a day apart, and their hashes."""
    git("init", "--quiet", "--bare", "--initial-branch=master", path)
    made = Repository(path, str(path))
    stream = b"".join(
        b"commit refs/heads/master\ncommitter dsparity <> %d +0000\ndata %d\n%b\n"
        % (_START + 86400 * day, len(one), one)
        for day, one in enumerate(subject.encode() for subject in subjects)
    )
    made.run("fast-import", "--quiet", stdin=stream)
    return made, made.lines("rev-list", "--reverse", "master")


def record(number: int, chance: random.Random, *, slower: float = 1, buckets: int = 6, wrong: bool = False) -> Record:
    """The scenario of that number. Four in a row differ in their stage alone."""
    rest, stage = divmod(number, 4)
    rest, precision = rest // 3, list(PRECISIONS)[rest % 3]
    family, model = _FAMILIES[rest % len(_FAMILIES)], Mlp(depth=2 + rest // len(_FAMILIES))
    name, size = f"{family}/stage{stage}-{precision}-mlp{model.depth}", model.parameters

    launches = [0.004 * (1 + stage) * slower * chance.lognormvariate(0, 0.04) for _ in range(3)]
    samples = tuple(tuple(launch * chance.lognormvariate(0, 0.03) for _ in range(5)) for launch in launches)
    seconds = statistics.median(one for launch in samples for one in launch)
    flows = (
        Flow(operation="all_reduce", dtype="fp32", calls=buckets, elements=size, payload_bytes=0, wire_bytes=4 * size),
        Flow(operation="all_gather", dtype="fp32", calls=1, elements=size, payload_bytes=0, wire_bytes=stage * size),
    )
    error, state = 0.01 if wrong else 3e-7, (16, 10, 9, 8)[stage] * size
    metrics = Metrics(
        max_diff=error / 7,
        max_diffs=dict.fromkeys(_QUANTITIES, error / 7),
        step_seconds=seconds,
        step_samples=samples,
        plain_step_seconds=0.003,
        step_ratio=seconds / 0.003,
        python_calls=int(5000 * (1 + stage) * slower),
        traffic_bytes=sum(flow.wire_bytes for flow in flows),
        traffic_calls=buckets + 1,
        traffic=flows,
        traffic_over_law=1.5,
        host_bytes=int(chance.gauss(4e8, 2e5)),
        tensor_bytes=state + 4 * size,
        state_bytes=state,
        state_over_law=1.05,
    )
    tensors = [f"layers.{layer}.weight" for layer in range(10 if wrong else 0)]
    how = "is scaled by 1.01 (relative error 0.01, allowed 2e-06)"
    faults = tuple(
        Fault(
            kind="numbers",
            message=f"step 1: gradient of {one} {how}",
            step=1,
            quantity="gradient",
            tensor=one,
            excess=5e3,
            symptom="scaled",
            factor=1.01,
        )
        for one in tensors
    )
    margin = Margin(step=1, tensor="layers.0.weight", error=error, yardstick=3e-7, bound=2e-6)
    command = f"dsparity run -k {name} --deepspeed {chance.getrandbits(160):040x} --device cpu --ranks 2 --seed 0"
    return Record(
        id=name,
        description=f"Stage {stage}, {precision}, {model.depth} layers",
        status="fail" if wrong else "pass",
        reason=faults[0].message if wrong else "within every bound",
        metrics=metrics,
        faults=faults,
        margins=dict.fromkeys(_QUANTITIES, margin),
        proofs=(f"weights are {precision}", f"the engine is at stage {stage}", "every gradient crosses the wire"),
        reproduce={"native": command, "docker": f"docker run --rm --shm-size 2g dsparity {command}"},
        workload=Training(model=model, stage=stage, precision=PRECISIONS[precision]).model_dump(mode="json"),
        config={"zero_optimization": {"stage": stage}},
        fingerprint=name,
        provenance=_PROVENANCE,
        started=datetime.fromtimestamp(_START, UTC),
        seconds=3,
    )


def history(scenarios: int, commits: int) -> Iterator[list[Record]]:
    """Each commit's records. Times and RSS are noisy, and every tenth commit changes an eighth of the scenarios."""
    chance = random.Random(0)
    traits: list[dict[str, Any]] = [{} for _ in range(scenarios)]
    for day in range(commits):
        if day % 10 == 5:
            kind = day // 10 % 4
            if kind != 2:  # which mends the ones that were just broken
                chosen = range(chance.randrange(8), scenarios, 8)
            for number in chosen:
                traits[number] |= (
                    {"buckets": 7 + day},
                    {"wrong": True},
                    {"wrong": False},
                    {"slower": 1.6 * traits[number].get("slower", 1)},
                )[kind]
        yield [record(number, chance, **traits[number]) for number in range(scenarios)]


def store(results: Path, commit: str, records: Sequence[Record], series: Series = SERIES) -> None:
    """The records, and the files that asv would have made of them."""
    machine = {"machine": series.machine}
    stored = Results(machine | {"python": series.python} | series.facts, {}, commit, _START * 1000, "", series.name, {})
    listing = results / "benchmarks.json"
    benchmarks = json.loads(listing.read_text()) if listing.exists() else {"version": Benchmarks.api_version}
    for family in {one.id.partition("/")[0] for one in records}:
        members = [one for one in records if one.id.startswith(f"{family}/")]
        ids, nothing = [repr(one.id) for one in members], [None] * len(members)
        for measure in _MEASURES:
            name = f"{family}.{family.title()}.track_{measure}"
            benchmark = {"name": name, "params": [ids], "param_names": ["scenario"], "version": "1", "unit": "unit"}
            values = [one.score if measure == "score" else getattr(one.metrics, measure, None) for one in members]
            samples = [sum(one.metrics.step_samples, ()) if measure == "step_seconds" else () for one in members]
            outcome = BenchmarkResult(
                [math.nan if value is None else value for value in values],
                [list(one) or None for one in samples],
                [1] * len(members) if any(samples) else nothing,
                *(0, "", None),
            )
            stored.add_result(benchmark, outcome, record_samples=True)
            listed = benchmarks.get(name, benchmark)["params"][0]
            benchmarks[name] = benchmark | {"params": [list(dict.fromkeys(listed + ids))], "type": "track"}
    record_folder = RecordFolder.of(results, series, commit)
    record_folder.folder.mkdir(parents=True, exist_ok=True)
    for one in records:
        record_folder.path(one.id).write_text(one.model_dump_json())  # `put` is for results that must outlast a crash
    stored.save(str(results))
    write_whole(listing, json.dumps(benchmarks))
    write_whole(results / series.machine / "machine.json", json.dumps(machine | {"version": Machine.api_version}))


def tracked(out: Path, scenarios: int, commits: int) -> Repository:
    """Fills `out`, and returns the repository that `publish` needs."""
    made, hashes = repository(out / "repository.git", [f"Made-up commit {day}" for day in range(commits)])
    for commit, records in zip(hashes, history(scenarios, commits), strict=True):
        store(out / "results", commit, records)
    return made
