"""The Hugging Face Trainer's own loop, paused between its steps."""

import dataclasses
import functools
import sys
from typing import Any

from torch import nn
from torch.utils.data import SequentialSampler

from dsparity.parity.replay import Batch
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.models import IGNORED
from dsparity.training.features.hooks import Result, Step
from dsparity.training.features.loop import frameworks
from dsparity.training.loops.hugging_face import HuggingFaceLoop
from dsparity.training.loops.pausing import Pausing

#: The Trainer fills these from its arguments, as it does for its users.
_AUTO = (
    *("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"),
    *("bf16.enabled", "fp16.enabled", "scheduler.params.warmup_num_steps", "scheduler.params.total_num_steps"),
    *(f"optimizer.params.{key}" for key in ("lr", "betas", "eps", "weight_decay")),
)


class TrainerLoop(HuggingFaceLoop):
    def _initialize(self, arguments: dict[str, Any]) -> Any:
        import transformers

        loop, evaluates = self, "evaluation" in self.training.loop_options

        class Trainer(transformers.Trainer):
            def _get_train_sampler(self, *_: Any) -> Any:
                return SequentialSampler(loop.rows)

            def set_initial_training_values(self, *given: Any, **named: Any) -> Any:
                """The meters take more steps than a shortened schedule has."""
                return sys.maxsize, *super().set_initial_training_values(*given, **named)[1:]

        class Pauser(transformers.TrainerCallback):
            """Pauses after a checkpoint, but before an evaluation, which leaves stage 3 with gathers in flight."""

            due = True

            def on_step_begin(self, *_: Any, **__: Any) -> None:
                if self.due:
                    loop._pausing.pause()

            def on_step_end(self, _arguments: Any, state: Any, control: Any, **__: Any) -> None:
                self.due = control.should_save = state.global_step == loop.saves_after
                control.should_evaluate = evaluates and not self.due
                control.should_training_stop = control.should_log = False
                if not self.due:
                    loop._pausing.pause()

        (model,) = self.model.children()  # the Trainer goes by the class and the signature of the real one
        self._results: list[Result] = []
        self._shifts = frameworks.predicts_next_token(model)
        model.register_forward_hook(self._note_result, with_kwargs=True)
        trainer = Trainer(
            model=model,
            args=self._arguments(arguments["config"]),
            train_dataset=self.rows,
            eval_dataset=self.rows[: self.context.group.size * self.training.model.batch],
            data_collator=self.collate,
            callbacks=[Pauser()],
        )
        saved = self.context.folder / "trainer" / f"checkpoint-{self.segment.first - 1}"
        self._pausing = Pausing(functools.partial(trainer.train, str(saved) if self.segment.first else None))
        self._go_on()
        self.accelerator, self.optimizer = trainer.accelerator, trainer.optimizer
        return trainer.model_wrapped

    def _arguments(self, config: dict[str, Any] | None) -> Any:
        from transformers import TrainingArguments

        training, spec = self.training, self.training.optimizer
        schedule = training.schedule.params if training.schedule else {}
        given = {
            "output_dir": str(self.context.folder / "trainer"),
            "per_device_train_batch_size": training.model.batch,
            "per_device_eval_batch_size": training.model.batch,
            "gradient_accumulation_steps": training.accumulation,
            "max_grad_norm": training.clipping,
            "learning_rate": schedule.get("warmup_max_lr", spec.lr),
            "adam_beta1": spec.betas[0],
            "adam_beta2": spec.betas[1],
            "adam_epsilon": spec.eps,
            "weight_decay": spec.weight_decay,
            "bf16": training.precision.weights == "bf16",
            "fp16": training.precision.weights == "fp16",
            "lr_scheduler_type": schedule.get("name", "constant"),
            "warmup_steps": schedule.get("warmup_num_steps", 0),
            "max_steps": schedule.get("total_num_steps", training.steps),
            "average_tokens_across_devices": True,
            **{"remove_unused_columns": False, "dataloader_pin_memory": False, "prediction_loss_only": True},
            **{"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "seed": self.context.seed},
            "deepspeed": config and _with_autos(config),
            "use_cpu": config is None and self.context.group.device.type == "cpu",
        }
        known = {field.name for field in dataclasses.fields(TrainingArguments)}  # an older one lacks some
        return TrainingArguments(**{name: value for name, value in given.items() if name in known})

    def _compose_step(self) -> Step:
        def step(_own: list[Batch]) -> list[Result]:
            self._results = []
            self._go_on()
            return self._results

        return step

    def _go_on(self) -> None:
        if not self._pausing.go_on():
            raise HarnessError("the Trainer stopped before its steps were measured")

    def _note_result(self, model: nn.Module, _positional: Any, inputs: dict[str, Any], output: Any) -> None:
        """The loss as a mean over the micro-batch's own tokens, whatever the Trainer had it divided by."""
        if not model.training:
            return
        loss, logits = output["loss"].detach().clone(), output["logits"].detach()
        if (total := inputs.get("num_items_in_batch")) is not None and getattr(
            self.training.model, "counts_tokens", True
        ):
            own = (inputs["labels"][..., int(self._shifts) :] != IGNORED).sum()
            loss = loss * total / own
        self._results.append((loss, logits))


def _with_autos(config: dict[str, Any]) -> dict[str, Any]:
    for key in _AUTO:
        *path, leaf = key.split(".")
        section = functools.reduce(lambda section, name: section.get(name, {}), path, config)
        if leaf in section:
            section[leaf] = "auto"
    return config
