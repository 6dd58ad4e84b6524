"""Has the installed Accelerate read a launch file, as `accelerate launch` would. It is run as a program."""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock


def read(launch: dict[str, Any], config: dict[str, Any] | None) -> dict[str, Any]:
    """`config` is what the launch file's `deepspeed_config_file` holds. Gives a `refusal`, or what it stands for."""
    try:
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
            for name in [name for name in os.environ if name.startswith(("ACCELERATE_", "PARALLELISM_CONFIG_"))]:
                del os.environ[name]
            return _resolved(launch, config, Path(folder))
    except ImportError:
        raise
    except Exception as error:
        text = " ".join(str(error).split()) or type(error).__name__
        return {"refusal": text.replace(f"at {folder}/launch.json ", "")[:600]}


def _resolved(launch: dict[str, Any], config: dict[str, Any] | None, folder: Path) -> dict[str, Any]:
    from accelerate.commands import launch as command
    from accelerate.utils import DeepSpeedPlugin
    from accelerate.utils import launch as environments

    if config is not None:
        (folder / "deepspeed.json").write_text(json.dumps(config))
        launch = launch | {
            "deepspeed_config": launch["deepspeed_config"] | {"deepspeed_config_file": str(folder / "deepspeed.json")}
        }
    (folder / "launch.json").write_text(json.dumps(launch))
    parser = command.launch_command_parser()
    words = ["--config_file", str(folder / "launch.json"), "--num_machines", "1", "--num_processes", "2", "train.py"]
    arguments, launched = parser.parse_args(words), []
    known = set(vars(arguments))

    def note(given: Any) -> None:
        launched.append(environments.prepare_deepspeed_cmd_env(given)[1])

    others: dict[str, Any] = dict.fromkeys(
        (name for name in vars(command) if name.endswith("_launcher")), lambda *_: None
    )
    others["deepspeed_launcher"] = note
    with (
        mock.patch.multiple(command, **others),
        # What this machine has must not decide what the file means.
        mock.patch.multiple(environments, is_port_in_use=lambda _: False, is_fp8_available=lambda: True),
    ):
        command.launch_command(arguments)
    if not launched:
        return {"refusal": f"`distributed_type` is {launch['distributed_type']}, so it would not use DeepSpeed"}
    os.environ.update(launched[0])
    plugin = DeepSpeedPlugin()
    plugin.set_mixed_precision(os.environ["ACCELERATE_MIXED_PRECISION"])
    sections = {name: launch.get(name) or {} for name in ("deepspeed_config", "parallelism_config")}
    return {
        "config": {key: value for key, value in plugin.deepspeed_config.items() if key != "steps_per_print"},
        "zero_init": bool(plugin.zero3_init_flag),
        "environment": {
            name: value for name, value in launched[0].items() if name.startswith(("ACCELERATE_", "PARALLELISM_"))
        },
        "ignored": [f"{name}.{key}" for name, section in sections.items() for key in section if key not in known],
        "known": sorted(known),
    }


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        answer = read(*json.load(sys.stdin))
    json.dump(answer, sys.stdout)
