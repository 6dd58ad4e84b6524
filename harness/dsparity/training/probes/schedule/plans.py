"""Plans of graphs: which parameters there are, and which operations use them."""

import random
from dataclasses import dataclass, field

#: Every parameter is an fp32 matrix of this many columns.
WIDTH = 16


@dataclass(frozen=True)
class Parameter:
    rows: int
    #: The use whose result its gather has to wait for, if any.
    after: int | None = None

    @property
    def bytes(self) -> int:
        return self.rows * WIDTH * 4


@dataclass(frozen=True)
class Use:
    parameters: tuple[int, ...]
    #: Earlier uses whose results it reads. With none it reads the graph's input.
    inputs: tuple[int, ...]
    milliseconds: float


@dataclass
class Plan:
    """The results that no use reads are the graph's outputs."""

    parameters: list[Parameter] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)

    def parameter(self, rows: int, after: int | None = None) -> int:
        self.parameters.append(Parameter(rows, after))
        return len(self.parameters) - 1

    def use(self, *parameters: int, inputs: tuple[int, ...] = (), milliseconds: float = 1.0) -> int:
        self.uses.append(Use(parameters, inputs, milliseconds))
        return len(self.uses) - 1

    def users(self) -> list[list[int]]:
        """For each parameter, the uses that read it."""
        users: list[list[int]] = [[] for _ in self.parameters]
        for index, use in enumerate(self.uses):
            for parameter in use.parameters:
                users[parameter].append(index)
        return users


def chain(size: int, seed: int) -> Plan:
    """Each use reads one parameter and the use before it."""
    plan, draw = Plan(), random.Random(seed)
    for index in range(size):
        plan.use(plan.parameter(draw.randint(1, 64)), inputs=(index - 1,) if index else ())
    return plan


def residual(size: int, seed: int) -> Plan:
    """A chain in blocks of ten, each with a skip connection around it, as a transformer is."""
    plan, draw = Plan(), random.Random(seed)
    stream = plan.use()
    for first in range(0, size, 10):
        branch = stream
        for _ in range(min(10, size - first)):
            branch = plan.use(plan.parameter(draw.randint(1, 64)), inputs=(branch,))
        stream = plan.use(inputs=(stream, branch))
    return plan


def tangle(size: int, seed: int) -> Plan:
    """Uses of one to three new parameters, and at times an old one, that read one or two recent results."""
    plan, draw = Plan(), random.Random(seed)
    # Never shared, so every graph has a schedule that does not hold all the parameters at once.
    plan.use(plan.parameter(draw.randint(1, 64)))
    while (known := len(plan.parameters)) < size:
        parameters = [plan.parameter(draw.randint(1, 64)) for _ in range(min(draw.randint(1, 3), size - known))]
        if known > 1 and draw.random() < 0.25:
            parameters.append(draw.randrange(max(known - 32, 1), known))
        recent = range(len(plan.uses))[-16:]
        inputs = draw.sample(recent, min(draw.randint(1, 2), len(recent)))
        plan.use(*parameters, inputs=tuple(inputs), milliseconds=draw.uniform(0.1, 10))
    return plan


SHAPES = {"chain": chain, "residual": residual, "random": tangle}
