"""`python -m trials.audits PAIRS SEED`: `audit` against a real check, on random configs and releases."""

import functools
import random
import sys
from collections import Counter
from typing import Any

from dsparity.configs.setup import Setup
from dsparity.defects.audit import audit
from dsparity.defects.releases import COVERED
from dsparity.runner import scheduling
from dsparity.runner.launcher import Launcher, Target, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.errors import UsageError
from dsparity.schemas.record import Record
from dsparity.schemas.settings import Settings
from dsparity.versions import specs

_TORCH_ADAM = {"optimizer.type": "AdamW", "optimizer.params.torch_adam": True, "zero_force_ds_cpu_optimizer": False}
#: One of each list is drawn. None needs a native op.
_CHOICES: tuple[list[dict[str, Any]], ...] = (
    [{"zero_optimization.stage": stage} for stage in (0, 1, 1, 2, 2, 3)],
    [{}, {"bf16.enabled": True}, {"fp16.enabled": True, "fp16.initial_scale_power": 8}],
    [{"gradient_accumulation_steps": steps} for steps in (1, 4)],
    [{"gradient_clipping": limit} for limit in (0, 1)],
    [{}, {"zero_optimization.offload_optimizer.device": "cpu", **_TORCH_ADAM}],
    [{}, {}, {}, *({"data_types.grad_accum_dtype": dtype} for dtype in ("fp32", "fp32", "bf16"))],
    [{}, {}, {}, *({"communication_data_type": dtype} for dtype in ("fp32", "bf16"))],
    [
        *({}, {}, {"zero_optimization.overlap_comm": True}, {"zero_optimization.contiguous_gradients": False}),
        *({"zero_optimization.reduce_scatter": False}, {"zero_optimization.round_robin_gradients": True}),
        {"scheduler.type": "WarmupLR", "scheduler.params.warmup_num_steps": 4},
    ],
)
_PAIRS_A_RELEASE = 4


def checked(config: dict[str, Any], target: Target, *, metered: bool = False) -> Record:
    """The verdict that `check` gives a config of dotted keys. Raises `UsageError` if the config is refused."""
    scenario = Setup("check/config", {"train_micro_batch_size_per_gpu": 2}, config, None).fit(target).scenario
    return measure(scenario, target, timed=False, metered=metered, controlled=False)


def outcome(config: dict[str, Any], release: str, record: Record) -> str:
    """A check is short and on a CPU, so it cannot meet every defect that an audit is certain of.

    A failure agrees only if the check names a defect that the audit lists.
    """
    found = audit(config, release)
    if record.status not in ("pass", "fail"):
        return "no verdict"
    if record.status == "pass":
        late = " ".join(record.notes)
        return "agree" if all(one.name in late for one in found.certain) else "audit alone"
    named = [one for one in found.defects if one.name in record.defects]
    if not named:
        return "CALLED CLEAN"
    return "agree" if any(one.applies == "yes" for one in named) else "agree, under a condition"


def _tried(launcher: Launcher, drawn: tuple[str, list[dict[str, Any]]]) -> list[str]:
    (release, configs), results = drawn, []
    with open_target(launcher, specs.resolve(release, None)) as target:
        for config in configs:
            try:
                record = checked(config, target)
            except UsageError:
                results.append("refused")
                continue
            results.append(result := outcome(config, release, record))
            print(f"{result}: {release} {config} {record.status} {record.defects} {record.reason}", flush=True)
    return results


def main(pairs: int, seed: int) -> int:
    chance = random.Random(seed)

    def config() -> dict[str, Any]:
        return {key: value for options in _CHOICES for key, value in chance.choice(options).items()}

    releases = chance.choices(COVERED, k=pairs // _PAIRS_A_RELEASE)
    drawn = [(release, [config() for _ in range(_PAIRS_A_RELEASE)]) for release in releases]
    with open_launcher(Settings(device="cpu")) as launcher:
        results = scheduling.side_by_side(functools.partial(_tried, launcher), drawn, scheduling.job_count(launcher))
        outcomes = Counter(result for own in results for result in own)
    print(dict(outcomes))
    return int("CALLED CLEAN" in outcomes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
