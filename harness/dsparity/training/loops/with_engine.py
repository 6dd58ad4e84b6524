"""Accelerate's loop and the Trainer's, on DeepSpeed. Import this only once DeepSpeed has been loaded."""

from typing import Any

from dsparity.schemas.training import Training
from dsparity.training.loops.accelerate import AccelerateLoop
from dsparity.training.loops.engine import EngineLoop
from dsparity.training.loops.trainer import TrainerLoop
from dsparity.training.loops.work import Context


class _SteppedByAnother(EngineLoop):
    def __init__(self, training: Training, context: Context) -> None:
        super().__init__(training, context)
        step = self.engine.step

        def noticed_step(*arguments: Any, **options: Any) -> Any:
            self.before_update()
            return step(*arguments, **options)

        self.engine.step = noticed_step


class Accelerate(AccelerateLoop, _SteppedByAnother):
    pass


class Trainer(TrainerLoop, _SteppedByAnother):
    pass
