"""What the Trainer saves, of a model or of its adapter, must load without DeepSpeed as the weights that it trained."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from dsparity.capture import engine_state
from dsparity.parity.rule import Checker
from dsparity.schemas.errors import Incompatible
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.life import architectures, libraries
from dsparity.training.probes.life.architectures import ARCHITECTURES, VOCABULARY
from dsparity.training.probes.probe import ProbeWork
from dsparity.versions import accelerate_on_cpu

_STEPS = 2


class Saving(ProbeWork):
    """With `adapter`, LoRA is trained, and with `head` copies of the head and the last norm beside it."""

    def __init__(
        self, context: Context, architecture: str, stage: int, adapter: bool = False, head: bool = False
    ) -> None:
        libraries.require("accelerate", *(["peft"] if adapter else []))
        accelerate_on_cpu.allow(context.group.device.type)
        self._context, self._name, self._stage, self._adapter, self._head = context, architecture, stage, adapter, head
        if context.group.rank == 0:
            torch.manual_seed(context.seed)
            architectures.class_of(architecture).from_config(architectures.config_of(architecture)).save_pretrained(
                "start"
            )
        context.group.barrier()

    def check(self, checker: Checker) -> list[Claim]:
        self._train_and_save(control := Checker(), Path("plain"), None)
        if faults := control.judgement().faults:
            raise Incompatible(f"without DeepSpeed too, the {faults[0].message}")
        with libraries.against_deepspeed():
            trainer, still = self._train_and_save(checker, Path("run"), self._config())
        stage = trainer.model_wrapped.zero_optimization_stage()
        return [
            Claim.of(f"the Trainer ran stage {self._stage}", stage == self._stage, stage),
            Claim.of("the weights that are saved have been trained", not still, "those that it started from"),
        ]

    def _train_and_save(self, checker: Checker, out: Path, config: dict[str, Any] | None) -> tuple[Any, bool]:
        """With whether no weight has moved."""
        trainer = self._trainer(out, config)
        start = _weights(trainer.model)
        trainer.train()
        trained = _weights(trainer.model)
        trainer.save_model(str(out / "saved"))
        self._context.group.barrier()
        unset_hf_deepspeed_config()
        for folder in ("saved", f"checkpoint-{_STEPS}") if self._context.group.rank == 0 else ():
            self._check_saved(checker, out / folder, trained)
        return trainer, all(one.equal(start[name]) for name, one in trained.items())

    def _config(self) -> dict[str, Any]:
        zero = {"stage": self._stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
        if self._stage == 3:
            zero |= {"stage3_gather_16bit_weights_on_model_save": True, "stage3_param_persistence_threshold": 0}
        autos = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
        return {**dict.fromkeys(autos, "auto"), "zero_optimization": zero}

    def _trainer(self, out: Path, config: dict[str, Any] | None) -> Any:
        arguments = transformers.TrainingArguments(
            str(out),
            **{"max_steps": _STEPS, "save_steps": _STEPS, "per_device_train_batch_size": 2, "learning_rate": 1e-2},
            **{"report_to": "none", "disable_tqdm": True, "dataloader_pin_memory": False, "seed": self._context.seed},
            remove_unused_columns=False,
            deepspeed=config,
            use_cpu=config is None and self._context.group.device.type == "cpu",
        )
        model = architectures.class_of(self._name).from_pretrained("start")
        if self._adapter:
            more = {"modules_to_save": ["lm_head", "model.norm"]} if self._head else {}
            model = libraries.with_lora(model, ARCHITECTURES[self._name].targets, **more)
        rows = torch.randint(
            3, VOCABULARY, (4 * self._context.group.size, 8), generator=torch.Generator().manual_seed(0)
        )
        return transformers.Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows])

    def _check_saved(self, checker: Checker, folder: Path, trained: dict[str, torch.Tensor]) -> None:
        quantity = "saved weight" if folder.name == "saved" else "checkpoint's weight"
        try:
            model = architectures.class_of(self._name).from_pretrained("start" if self._adapter else str(folder))
            if self._adapter:
                import peft

                model = peft.PeftModel.from_pretrained(model, str(folder))
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            said = " ".join(str(error).split())[:300]
            checker.fault("raises", f"cannot be loaded: {said}", quantity=quantity, error=said)
            return
        loaded = dict(model.named_parameters(remove_duplicate=False))
        for name, weight in trained.items():
            if name not in loaded or not torch.equal(loaded[name], weight):
                checker.fault("not-as-trained", "is not the trained one", quantity=quantity, tensor=name)


def _weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: engine_state.working_weight(one).cpu() for name, one in model.named_parameters()}
