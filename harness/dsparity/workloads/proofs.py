"""Proof that the path ran. DeepSpeed can fall back with only a log line, and a fallback trains correctly."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from dsparity.meters import compilation
from dsparity.parity.dtypes import TORCH
from dsparity.records.verdict import Claim
from dsparity.subject import engine_state, features, internals
from dsparity.workloads.config import SWAP_FOLDER
from dsparity.workloads.engine import EngineTrainer
from dsparity.workloads.trainer import Result

#: A shard may exceed an even share by this much, for padding.
_PADDING = 1.1


class Witness:
    """Watches one rank's engine through a run, and then says what it saw."""

    def __init__(self, trainer: EngineTrainer) -> None:
        self._trainer, self._training = trainer, trainer.training
        self._parameters = list(trainer.model.parameters())
        self._count = self._training.model.parameters
        self._zero = trainer.config["zero_optimization"]
        self._ranks = trainer.context.group.size
        self._had_gradient: set[int] = set()
        self._released = False
        self._output_dtypes: set[torch.dtype] = set()
        self._resident = 0
        if self._watches_gradients:
            for parameter in self._parameters:
                if parameter.requires_grad:
                    parameter.register_hook(self._look_at_gradients)

    @property
    def _watches_gradients(self) -> bool:
        training = self._training
        if training.stage != 2 or self._ranks == 1 or training.runs_zero_passes:
            return False
        # A gradient is held until its bucket is full, and a coalesced reduction holds them all on purpose.
        sizes = [parameter.numel() for parameter in self._parameters if parameter.requires_grad]
        fills = self._zero["reduce_bucket_size"] + 2 * max(sizes) <= sum(sizes)
        return fills and "coalesced-reduction" not in training.habits

    def saw_step(self, results: list[Result]) -> None:
        self._had_gradient.clear()
        self._output_dtypes |= {output.dtype for _, output in results}
        persistent = self._zero.get("stage3_param_persistence_threshold", 0)
        sizes = [parameter.numel() for parameter in self._parameters]
        self._resident = max(self._resident, sum(size for size in sizes if size > persistent))

    def claims(self) -> list[Claim]:
        return [*self._precision(), *self._optimizer(), *self._partitions(), *self._offload(), *self._compilation()]

    def _look_at_gradients(self, _gradient: Tensor) -> None:
        holding = {index for index, parameter in enumerate(self._parameters) if parameter.grad is not None}
        self._released |= bool(self._had_gradient - holding)
        self._had_gradient = holding

    def _precision(self) -> Iterator[Claim]:
        precision = self._training.precision
        dtypes = {parameter.dtype for parameter in self._parameters}
        yield Claim.of(f"weights are {precision.weights}", dtypes == {TORCH[precision.weights]}, dtypes)
        # A pipeline's first stage has no logits, and a user's model may give them in any dtype.
        if (dtypes := self._output_dtypes) and self._training.model.kind != "user":
            yield Claim.of(f"logits are {precision.compute}", dtypes == {TORCH[precision.compute]}, dtypes)
        if precision.autocast:
            has, get = internals.find("has_comm_dtype"), internals.find("get_comm_dtype")
            weights = [module.weight for module in self._trainer.model.modules() if isinstance(module, nn.Linear)]
            marks = {get(weight) if has(weight) else None for weight in weights}
            yield Claim.of(
                f"every Linear weight is marked to travel as {precision.autocast}",
                marks == {TORCH[precision.autocast]},
                marks,
            )
        if precision.masters != "fp32":
            dtypes = {master.dtype for master in self._stepped()}
            yield Claim.of(f"master weights are {precision.masters}", dtypes == {TORCH[precision.masters]}, dtypes)
        if precision.moments != "fp32":
            dtypes = {moment.dtype for moment in self._first_moments()}
            yield Claim.of(f"Adam's moments are {precision.moments}", dtypes == {TORCH[precision.moments]}, dtypes)

    def _optimizer(self) -> Iterator[Claim]:
        training, used = self._training, engine_state.basic_optimizer(self._trainer.engine)
        name, package = type(used).__name__, type(used).__module__.partition(".")[0]
        if training.optimizer.source == "torch":
            yield Claim.of("the optimizer passed in is the one used", used is self._trainer.client, name)
        elif training.optimizer.rule == "sgd" or training.settings.get("optimizer.params.torch_adam"):
            yield Claim.of("the optimizer is torch's", package == "torch", name)
        elif training.offload_optimizer:
            wanted = "DeepSpeedCPULion" if training.optimizer.rule == "lion" else "DeepSpeedCPUAdam"
            yield Claim.of(f"the optimizer is {wanted}", name == wanted, name)
        else:
            yield Claim.of("the optimizer is DeepSpeed's own", package == "deepspeed", name)

    def _partitions(self) -> Iterator[Claim]:
        stage, share = self._training.stage, self._count / self._ranks * _PADDING + len(self._parameters)
        found = self._trainer.engine.zero_optimization_stage()
        yield Claim.of(f"the engine is at stage {stage}", found == stage, f"stage {int(found)}")
        if self._training.pipeline:
            held = sum(parameter.numel() for parameter in self._parameters)
            yield Claim.of("a rank holds one stage of the pipeline", held < 0.75 * self._count, self._of_all(held))
        elif stage >= 1 and self._state_is_in_memory and self._training.optimizer.moments:
            held = sum(moment.numel() for moment in self._first_moments())
            yield Claim.of(
                f"a rank holds 1/{self._ranks} of the optimizer state", 0 < held <= share, self._of_all(held)
            )
        if self._watches_gradients:
            # The rank that owns the last layers keeps theirs, and may have nothing to release before backward ends.
            released = self._trainer.context.group.any(self._released)
            yield Claim.of("other ranks' gradients are released during backward", released, "all of them kept")
        if stage == 3 and found == 3:
            held = sum(internals.read(parameter, "parameter.shard_size") for parameter in self._parameters)
            yield Claim.of(f"a rank holds 1/{self._ranks} of the parameters", held <= share, self._of_all(held))
            if not self._training.runs_zero_passes:  # whose passes keep parameters gathered where memory allows
                yield Claim.of(
                    "no parameter stays gathered between steps", self._resident == 0, self._of_all(self._resident)
                )
        if self._training.zero_init:
            yield Claim.of(
                "zero.Init partitioned the model as it was built", self._trainer.born_partitioned, "whole parameters"
            )

    def _offload(self) -> Iterator[Claim]:
        training, wrapper = self._training, self._trainer.engine.optimizer
        # On a CPU run all state is on the host anyway, so the engine's own switch is checked too.
        if training.offload_optimizer:
            devices = {tensor.device.type for tensor in self._first_moments()}
            offloads = bool(internals.read(wrapper, "wrapper.offloads_optimizer"))
            yield Claim.of(
                "optimizer state is offloaded", offloads and devices <= {"cpu"}, f"offload={offloads}, on {devices}"
            )
        if training.offload_parameters:
            devices = {internals.read(parameter, "parameter.shard").device.type for parameter in self._parameters}
            offloads = bool(internals.read(wrapper, "wrapper.offloads_parameters"))
            yield Claim.of(
                "parameters are offloaded", offloads and devices <= {"cpu"}, f"offload={offloads}, on {devices}"
            )
        share = self._count // self._ranks
        if training.offload_optimizer == "nvme":
            stored, copies = self._swapped_bytes(optimizer=True), 1 + len(training.optimizer.moments)
            yield Claim.of("master weights and moments are on disk", stored >= copies * 4 * share, f"{stored:,} bytes")
        if training.offload_parameters == "nvme":
            # DeepSpeed keeps shards under 1 MiB in memory.
            stored, itemsize = self._swapped_bytes(optimizer=False), TORCH[training.precision.weights].itemsize
            yield Claim.of("most of the parameters are on disk", stored >= itemsize * share / 2, f"{stored:,} bytes")

    def _compilation(self) -> Iterator[Claim]:
        training = self._training
        if training.compiles:
            compiled = compilation.graphs() > 0 and compilation.generated_code()
            yield Claim.of("the model was compiled by Inductor", compiled, f"{compilation.graphs()} graphs")
        if training.compiler == "torch" and training.stage < 3:  # stage 3's hooks break the graph at every layer
            yield Claim.of("the matrix products are in the compiled graphs", compilation.library_calls() > 0, "none")
        if training.runs_zero_passes:
            ran = (
                [one.__name__ for one in internals.find("latest_passes") or ()] if internals.find("pass_times") else []
            )
            word = (
                "offload"
                if training.deepcompile_offload
                else "prefetch"
                if training.stage == 3
                else f"z{training.stage}"
            )
            yield Claim.of(f"DeepCompile's {word} pass ran", any(word in name for name in ran), ran or "no pass")
        if features.offload_environment(training):
            counts = internals.find(f"{training.deepcompile_offload}_counts")()
            moved = all(count > 0 for name, count in counts.items() if "planned" not in name)
            yield Claim.of("the pass offloads tensors and loads them again", moved, counts)

    @property
    def _state_is_in_memory(self) -> bool:
        return self._training.offload_optimizer != "nvme" and self._training.deepcompile_offload != "offload_opt_states"

    def _swapped_bytes(self, optimizer: bool) -> int:
        files = Path(SWAP_FOLDER).glob(f"**/rank{self._trainer.context.group.rank}/*.swp")
        return sum(file.stat().st_size for file in files if ("optimizer" in file.parts) == optimizer)

    def _stepped(self) -> list[Tensor]:
        """The tensors that the optimizer has stepped: this rank's master weights."""
        return list(engine_state.basic_optimizer(self._trainer.engine).state)

    def _first_moments(self) -> list[Tensor]:
        states = engine_state.basic_optimizer(self._trainer.engine).state.values()
        return [state[key] for state in states for key in self._training.optimizer.moments[:1] if key in state]

    def _of_all(self, elements: int) -> str:
        return f"{elements:,} of {self._count:,} elements"
