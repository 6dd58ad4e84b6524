"""What a scenario's model and loop do, in the words that a defect's trigger names.

They are read from the workload's stored form, so a new feature needs no line here:

| the workload has | its habits |
|---|---|
| an option of its model or its loop | that option, such as `frozen` |
| any other field that is set | its dotted name, alone and with its value: `resume` and `resume=universal` |
| certain sizes | those of `_of_sizes` |
| a probe | the probe's module, such as `multimodal.fusion`, and its arguments as fields |
"""

from collections.abc import Iterator, Mapping
from typing import Any

from dsparity.defects.matching import Situation
from dsparity.defects.trigger import Device
from dsparity.schemas.record import Record

#: In elements, beside the built-in models: a bucket that is too small for a matrix, and one that takes them all.
_SMALL_BUCKET, _LARGE_BUCKET = 1_500, 50_000
#: By module, what a probe's part of DeepSpeed would need in a config.
_CONFIGS_OF_PROBES: dict[str, dict[str, Any]] = {
    "construction": {"zero_optimization.stage": 3},
    "life.building": {"zero_optimization.stage": 3},
    "schedule.gathering": {"zero_optimization.stage": 3, "compile.deepcompile": True},
    "schedule.scheduler": {"zero_optimization.stage": 3, "compile.deepcompile": True},
}


def situation_of(record: Record) -> Situation | None:
    where = record.provenance
    placement, version = where.placement, where.deepspeed.version
    return situation(
        record.workload, record.config, version, placement.device, placement.ranks, where.stack.transformers
    )


def situation(
    workload: Mapping[str, Any],
    config: Mapping[str, Any] | None,
    version: str,
    device: Device,
    ranks: int,
    transformers: str,
) -> Situation | None:
    """None for a training that runs without DeepSpeed. In a training, a control run finds another package's fault."""
    if workload.get("kind") == "probe":
        module, arguments = workload["name"].partition(":")[0], workload.get("arguments", {})
        needed = _CONFIGS_OF_PROBES.get(module, {}) | {"bf16.enabled": arguments.get("dtype") == "bf16"}
        needed |= {"zero_optimization.stage": arguments["stage"]} if "stage" in arguments else {}
        return Situation(
            config or needed, version, device, {module, *_fields(arguments, "")}, {"transformers": transformers}
        )
    if config is None:
        return None
    habits = {*_fields(workload, ""), *_of_sizes(workload, config, ranks)}
    in_effect = {key: one for key, one in config.items() if not (key == "compile" and "never-compiled" in habits)}
    return Situation(in_effect, version, device, habits)


def _fields(section: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for name, value in section.items():
        if not value or name == "config":
            continue
        yield prefix + name
        if isinstance(value, Mapping):
            yield from _fields(value, f"{prefix}{name}.")
        elif name in ("options", "loop_options"):
            yield from value
        else:
            yield f"{prefix}{name}={value}"


def _of_sizes(workload: Mapping[str, Any], config: Mapping[str, Any], ranks: int) -> Iterator[str]:
    zero = config.get("zero_optimization", {})
    bucket = zero.get("reduce_bucket_size", _LARGE_BUCKET)
    habits = {
        "odd-sizes": any(size % ranks for size in workload.get("model", {}).get("shape") or ()),
        "one-rank": ranks == 1,
        "odd-accumulation": workload.get("accumulation", 1) % 2,
        "small-buckets": bucket < _SMALL_BUCKET,
        "large-buckets": bucket >= _LARGE_BUCKET,
        "nothing-kept": zero.get("stage3_max_live_parameters") == 0,
    }
    return (name for name, holds in habits.items() if holds)
