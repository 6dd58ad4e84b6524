"""The config's profiler, loggers and monitors. They should only watch, but their code runs in the middle of a step."""

from typing import Any

from dsparity.configs.draft import Draft

_MONITORS = ("tensorboard", "wandb", "comet", "csv_monitor")
#: By section, the keys that choose a step or a file, and what a check has in their place.
_REPLACED: dict[str, dict[str, Any]] = {"flops_profiler": {"profile_step": 1, "output_file": None}, "comms_logger": {}}


def keep(draft: Draft) -> None:
    """Those that are on stay on, and write nothing outside the job's folder."""
    for key in ("wall_clock_breakdown", "memory_breakdown", "dump_state"):
        if draft.left.get(key) is True:
            draft.settings[key] = draft.take(key)
    for section, own in _REPLACED.items():
        if _is_on(draft, section):
            given = draft.take(section, why="it profiles an early step, and writes no file")
            draft.settings[section] = {key: value for key, value in (given | own).items() if value is not None}
    for section in [one for one in _MONITORS if _is_on(draft, one)]:
        draft.take(section, why="a CSV monitor in a scratch folder stands in for it")
        draft.settings["csv_monitor"] = {"enabled": True, "output_path": "monitor"}


def _is_on(draft: Draft, section: str) -> bool:
    return isinstance(draft.left.get(section), dict) and draft.left[section].get("enabled") is True
