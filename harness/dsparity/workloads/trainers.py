"""Which class runs a training under DeepSpeed. Import this only once DeepSpeed has been loaded from its tree."""

from dsparity.records.models import Blocks
from dsparity.records.training import Training
from dsparity.workloads.autosp import AutoSpTrainer
from dsparity.workloads.engine import EngineTrainer
from dsparity.workloads.habits import HabitTrainer
from dsparity.workloads.pipeline import PipelineTrainer
from dsparity.workloads.ulysses import HuggingFaceUlyssesTrainer, UlyssesTrainer
from dsparity.workloads.work import Context

_BY_SEQUENCE_METHOD: dict[str | None, type[EngineTrainer]] = {
    None: EngineTrainer,
    "ulysses": UlyssesTrainer,
    "ulysses-hf": HuggingFaceUlyssesTrainer,
    "autosp": AutoSpTrainer,
}


def build(training: Training, context: Context) -> EngineTrainer:
    if training.pipeline:
        return PipelineTrainer(training, context)
    if training.habits or isinstance(training.model, Blocks):
        return HabitTrainer(training, context)
    return _BY_SEQUENCE_METHOD[training.sequence.method if training.sequence else None](training, context)
