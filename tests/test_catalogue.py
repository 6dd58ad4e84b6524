import ast
import hashlib
import importlib
import json
import sys
from collections import defaultdict
from pathlib import Path

import asv
import pytest
import torch

from commands import CHECKOUT, run
from dsparity.catalogue.families import FAMILIES
from dsparity.schemas.errors import UsageError
from dsparity.schemas.models import Blocks, Mlp
from dsparity.schemas.training import Training
from dsparity.selection import catalogue, select
from dsparity.training.features.registry import Features, deepspeed_config
from dsparity.training.models import registry as models

MEANINGS = Path(__file__).parent / "data" / "meanings.json"
TRAININGS = [scenario.workload for scenario in catalogue().values() if isinstance(scenario.workload, Training)]


def meanings():
    """Hashes of each definition and config. `python tests/test_catalogue.py` adds new ids to the file."""
    return {
        name: f"{scenario.fingerprint} {config_hash(scenario.workload)}".strip()
        for name, scenario in catalogue().items()
    }


def config_hash(workload):
    if not isinstance(workload, Training):
        return ""
    return hashlib.sha256(json.dumps(deepspeed_config(workload, 4), sort_keys=True).encode()).hexdigest()[:8]


def test_no_id_changes_its_meaning():
    """Stored series would mix two workloads. Give the changed one a new id."""
    stored = json.loads(MEANINGS.read_text())
    assert {name: stored.get(name) for name in catalogue()} == meanings()


@pytest.mark.parametrize(("name", "loss"), [("zero/stage0-fp32-mlp", 2.81411), ("zero/stage0-fp32-llama", 5.69628)])
def test_no_model_changes_its_weights_or_batches(name, loss):
    training = catalogue()[name].workload
    found, _ = models.seeded(training.model, 0)(**models.micro_batches(training, 0, 1, 0)[0])
    assert found.item() == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_unique_ids_and_a_quick_case(family):
    module = importlib.import_module(f"dsparity.catalogue.{family}")
    ids = [scenario.id for scenario in module.scenarios()]
    assert len(ids) == len(set(ids))
    assert {name.partition("/")[0] for name in ids} == {family}
    assert set(ids) >= module.QUICK
    assert any(not scenario.cuda_only for scenario in select("quick", [f"{family}/*"]))


def test_asv_finds_every_scenario_once_and_the_measures_of_its_kind(tmp_path):
    discover = [sys.executable, Path(asv.__file__).with_name("benchmark.py"), "discover", CHECKOUT / "benchmarks"]
    done = run([*discover, tmp_path / "found.json"], cwd=tmp_path, DSPARITY_SUITE="full")
    assert done.returncode == 0, done.stdout + done.stderr
    listed = defaultdict(list)
    for benchmark in json.loads((tmp_path / "found.json").read_text()):
        listed[benchmark["name"].rpartition(".")[2]] += map(ast.literal_eval, benchmark["params"][0])
    assert sorted(listed["track_score"]) == sorted(catalogue())
    trainings = {name for name, one in catalogue().items() if isinstance(one.workload, Training)}
    assert trainings - set(listed["track_step_ratio"]) == set()


def test_the_suites_nest_and_a_glob_alone_searches_them_all():
    quick, standard, full = ({scenario.id for scenario in select(suite)} for suite in ("quick", "standard", "full"))
    assert quick < standard < full == catalogue().keys()
    assert not any("nvme" in name or catalogue()[name].workload.compiles for name in standard - quick)
    assert {scenario.id for scenario in select(None, ["*nvme*"])} <= full - standard


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_nvme_below_stage_3_is_refused(stage):
    with pytest.raises(UsageError, match=f"NVMe offload needs ZeRO stage 3, not stage {stage}"):
        Features(Training(model=Mlp(), stage=stage, offload_optimizer="nvme"))


@pytest.mark.parametrize("fields", [{"model": Blocks(options=("tide",))}, {"model": Mlp(), "loop_options": ("tide",)}])
def test_an_option_that_no_feature_has_is_refused(fields):
    with pytest.raises(UsageError, match="no feature is called 'tide'"):
        Features(Training(**fields))


def test_parameter_counts():
    for spec in {training.model for training in TRAININGS}:
        with torch.device("meta"):
            assert spec.parameters == sum(parameter.numel() for parameter in models.unseeded(spec).parameters())


if __name__ == "__main__":
    earlier = json.loads(MEANINGS.read_text()) if MEANINGS.exists() else {}
    MEANINGS.write_text(json.dumps(meanings() | earlier, indent=0, sort_keys=True) + "\n")
