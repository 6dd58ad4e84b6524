"""Faults in what the engine saves, loads and hands to the loop. The steps themselves stay right."""

import sys
from pathlib import Path
from typing import Any

from .hooks import TENSOR, after


def client_state_lost(engine: Any) -> None:
    load = engine.load_checkpoint
    engine.load_checkpoint = lambda *arguments, **options: (load(*arguments, **options)[0], {})


def samples_not_loaded(engine: Any) -> None:
    after(engine, "load_checkpoint", lambda: setattr(engine, "global_samples", 0))


def latest_not_moved(engine: Any) -> None:
    save = engine.save_checkpoint

    def keeping_it(folder: str, **options: Any) -> Any:
        return save(folder, **options, save_latest=not Path(folder, "latest").exists())

    engine.save_checkpoint = keeping_it


def trained_weights_excluded(engine: Any) -> None:
    state = engine.module_state_dict
    engine.module_state_dict = lambda exclude_frozen_parameters: {} if exclude_frozen_parameters else state()


def export_script_raises(engine: Any) -> None:
    engine._copy_recovery_script = lambda folder: Path(folder, "zero_to_fp32.py").write_text("raise KeyError")


def buffers_not_exported(engine: Any) -> None:
    engine._get_buffer_names = list


def first_rank_modifies(engine: Any) -> None:
    kind = sys.modules["deepspeed.runtime.zero"].GatheredParameters
    build = kind.__init__

    def from_rank_0(self: Any, parameters: Any, modifier_rank: int | None = None) -> None:
        build(self, parameters, modifier_rank and 0)

    kind.__init__ = from_rank_0


def every_rank_loads_the_same(engine: Any) -> None:
    engine.training_dataloader.data_sampler.rank = 0


def monitor_sums_the_losses(engine: Any) -> None:
    write, count = engine.monitor.write_events, engine.gradient_accumulation_steps()
    engine.monitor.write_events = lambda events: write([(name, one * count, at) for name, one, at in events])


def inputs_not_cast(engine: Any) -> None:
    engine.fp16_auto_cast = lambda: False


def schedule_moves_in_a_skipped_step(engine: Any) -> None:
    after(engine, "step", lambda: engine.optimizer.overflow and engine.lr_scheduler.step())


def last_slice_not_gathered(engine: Any) -> None:
    gather = engine._zero3_consolidated_16bit_state_dict

    def with_a_hole(**options: Any) -> Any:
        if state := gather(**options):
            state[TENSOR][-1] = 0
        return state

    engine._zero3_consolidated_16bit_state_dict = with_a_hole
