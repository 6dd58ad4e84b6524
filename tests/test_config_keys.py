"""docs/config-keys.md has every key that the pinned release reads, and is right about which are covered."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from dsparity.processes.job import Process
from dsparity.schemas.training import Training
from dsparity.selection import catalogue
from dsparity.training.features.registry import deepspeed_config

PAGE = (Path(__file__).parents[1] / "docs" / "config-keys.md").read_text()
ROWS = re.findall(r"^\| (?:`(\S+)`|top) \| (`.*?`) \| (covered|GPU|check|no) \|", PAGE, re.MULTILINE)
LISTED = {
    f"{section}.{key}".lstrip("."): state for section, keys, state in ROWS for key in re.findall(r"`(\S+)`", keys)
}


def dotted(section, prefix=""):
    for key, value in section.items():
        yield prefix + key
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else ()


def test_the_table_has_every_key_of_the_pinned_release(target):
    (keys,) = target.parent.run([Process(name="the keys", entry="config_schema:keys", payload=None)], 120).values
    assert {"zero_optimization.zenflow.topk_ratio", "expert_parallel.autoep_size", "gradient_clipping"} < set(keys)
    assert [key for key in keys if not any(fnmatchcase(key, listed) for listed in LISTED)] == []
    assert [listed for listed in LISTED if not any(fnmatchcase(key, listed) for key in keys)] == []


def test_a_key_is_listed_as_covered_just_if_a_scenario_sets_it():
    trainings = [one for one in catalogue().values() if isinstance(one.workload, Training)]
    on_cpu = {key for one in trainings if not one.cuda_only for key in dotted(deepspeed_config(one.workload, 4))}
    on_cpu |= {"checkpoint.load_universal"}  # which a rank adds when it resumes
    assert {key for key, state in LISTED.items() if state == "covered"} == on_cpu & LISTED.keys()
