"""A failure under the Trainer or Accelerate is tried again without DeepSpeed, and laid to the package at fault."""

import functools

import pytest

from checks import check
from dsparity.analysis import checking
from dsparity.report.check import summary
from dsparity.runner.measure import measure

#: Its "auto" takes it through the Trainer.
CONFIG = {"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": "auto", "bf16": {"enabled": True}}
MODELS = """
import accelerate, torch, transformers

STEP, BACKWARD = transformers.Trainer.compute_loss, accelerate.Accelerator.backward

def sound():
    sizes = dict(vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, use_cache=False))
    return model, [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (16, 2, 16))]

def trainer_halves():
    def halved(self, model, *given, **named):
        loss = STEP(self, model, *given, **named)
        return loss / 2 if model.training else loss

    transformers.Trainer.compute_loss = halved
    return sound()

def accelerate_triples():
    accelerate.Accelerator.backward = lambda self, loss, **options: BACKWARD(self, 3 * loss, **options)
    return sound()
"""


@pytest.fixture
def verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "measure", functools.partial(measure, timed=False, metered=False))
    monkeypatch.setattr(checking, "explain", lambda *_: None)
    (tmp_path / "models.py").write_text(MODELS)

    def verdict(target, function):
        outcome = check(target, CONFIG, f"{tmp_path}/models.py:{function}")
        assert outcome.exit_code == 1
        return summary(outcome)

    return verdict


@pytest.mark.parametrize(
    ("function", "package", "words"),
    [
        ("trainer_halves", "transformers", "no DeepSpeed at all (in step 1, the gradient is 0.5 times"),
        pytest.param(
            "accelerate_triples", "Accelerate", "Accelerate does this with no DeepSpeed at all", marks=pytest.mark.slow
        ),
    ],
)
def test_another_packages_fault_is_laid_to_it(target, verdict, function, package, words):
    said = verdict(target, function)
    assert said.startswith(f"A finding for {package}"), said
    assert words in said, said


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("sound", "without DeepSpeed, this training passes"),
        pytest.param("accelerate_triples", "without DeepSpeed, this training fails too", marks=pytest.mark.slow),
    ],
)
def test_deepspeeds_own_fault_stays_its_own(faulty, verdict, function, words):
    said = verdict(faulty("micro_batches_summed"), function)
    assert said.startswith("A finding for DeepSpeed"), said
    assert words in said
    assert "in DeepSpeed's own loop, this training fails too" in said
