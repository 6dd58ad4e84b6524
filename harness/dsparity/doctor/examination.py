"""Runs every check, and asks the runner which scenarios it would skip."""

from collections.abc import Iterator, Sequence

from dsparity.doctor import collective, driver, gpu, host
from dsparity.doctor.checkup import Check, Checkup, Forecast
from dsparity.processes.job import Failure
from dsparity.runner.blame import Stopped
from dsparity.runner.launcher import Launcher, Target, open_launcher, open_target
from dsparity.runner.requirements import require
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.schemas.scenario import Device, Scenario
from dsparity.schemas.settings import Settings
from dsparity.versions.tree import Tree


def examine(settings: Settings, tree: Tree, scenarios: Sequence[Scenario]) -> Checkup:
    cache = host.cache()
    checks = [host.compiler(), host.libaio(), host.git(), host.locked_memory(), cache]
    if cache.status == "error":  # ranks work in it
        return Checkup(checks=tuple(checks), scenarios=())
    idle = driver.read()
    forecasts: list[Forecast] = []
    try:
        # A run refuses `--device cuda` where there is no GPU. The doctor goes on, to say why there is none.
        with open_launcher(settings.replace(device="cpu" if settings.device == "cpu" else None)) as launcher:
            checks += _devices(launcher, idle, required=settings.device == "cuda")
            with open_target(launcher, tree) as target:
                checks.append(_import(target))
                if checks[-1].status == "ok" and (launcher.gpus or settings.device != "cuda"):
                    forecasts = [_forecast(scenario, target, settings.device) for scenario in scenarios]
    except HarnessError as error:
        fix = "install dsparity again in a fresh virtual environment, or use the Docker image"
        checks.append(Check(name="torch", status="error", found=str(error), fix=fix))
    return Checkup(checks=tuple(checks), scenarios=tuple(forecasts))


def _devices(launcher: Launcher, idle: driver.Driver | str, required: bool) -> Iterator[Check]:
    stack, on_gpu = launcher.stack, launcher.place().device == "cuda"
    yield host.shared_memory(host.free_shared_memory(), uses_nccl=on_gpu)
    found = f"{stack.torch}, with transformers {stack.transformers}, on Python {stack.python}"
    yield Check(name="torch", status="ok", found=found)
    if launcher.settings.device != "cpu":
        yield gpu.driver_against_cuda(idle, stack.cuda, launcher.gpus, required)
    if on_gpu and stack.cuda:
        yield gpu.nvcc(stack.cuda)
    if on_gpu:
        yield gpu.compute_mode(launcher.exclusive, launcher.place().shared_gpu)
    answers: list[collective.Answer] = []
    if not (launcher.exclusive and launcher.place(2).shared_gpu):
        check, answers = collective.run(launcher)
        yield check
    if on_gpu and answers:
        yield gpu.own_process(answers[0].nvml, answers[0].pid)
    if on_gpu and isinstance(idle, driver.Driver):
        yield gpu.other_processes(idle, answers[0].uuids if answers else ())


def _import(target: Target) -> Check:
    found = f"{target.tree.revision.version} in {target.tree.root}"
    if isinstance(target.parent, Failure):
        found += f" cannot be imported: {target.parent.message}"
        fix = "install what it lacks, or name another with --deepspeed"
        return Check(name="DeepSpeed", status="error", found=found, fix=fix)
    return Check(name="DeepSpeed", status="ok", found=found)


def _forecast(scenario: Scenario, target: Target, device: Device | None) -> Forecast:
    try:
        scenario = scenario.fitted_to(target)
        emulates = device == "emulated" or (scenario.gpu_branches and target.launcher.emulates_at_need)
        require(scenario, scenario.workload, target.with_settings(device="emulated") if emulates else target)
    except UsageError as refusal:
        return Forecast(id=scenario.id, runs=False, reason=str(refusal))
    except Stopped as stop:
        return Forecast(id=scenario.id, runs=False, reason=stop.reason)
    return Forecast(id=scenario.id, runs=True)
