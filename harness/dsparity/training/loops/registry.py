"""Every loop, by the name that a training gives it. Each is imported only in a rank that runs it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoopKind:
    #: `module:Class`, built as `Class(training, context)`.
    entry: str
    #: False for a loop that is plain PyTorch, whose failure can never be DeepSpeed's fault.
    uses_deepspeed: bool


LOOPS = {
    "deepspeed": LoopKind("dsparity.training.loops.engine:EngineLoop", uses_deepspeed=True),
    "accelerate": LoopKind("dsparity.training.loops.with_engine:Accelerate", uses_deepspeed=True),
    "trainer": LoopKind("dsparity.training.loops.with_engine:Trainer", uses_deepspeed=True),
    "accelerate-alone": LoopKind("dsparity.training.loops.without_engine:Accelerate", uses_deepspeed=False),
    "trainer-alone": LoopKind("dsparity.training.loops.without_engine:Trainer", uses_deepspeed=False),
    "ddp": LoopKind("dsparity.training.loops.ddp:DdpLoop", uses_deepspeed=False),
    "fsdp2": LoopKind("dsparity.training.loops.fsdp2:Fsdp2Loop", uses_deepspeed=False),
}
