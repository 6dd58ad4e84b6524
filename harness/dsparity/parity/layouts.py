"""From a whole input or output to one rank's part of it."""

from torch import Tensor

from dsparity.schemas.mesh import Layout, Mesh


def part(whole: Tensor, layout: Layout | None, mesh: Mesh, rank: int) -> Tensor:
    if layout is None or layout.dim is None:
        return whole
    return whole.chunk(mesh.size(layout.axis), layout.dim)[mesh.position(rank, layout.axis)]
