import torch
from hypothesis import given
from hypothesis import strategies as st

from dsparity.parity import layouts, pieces
from dsparity.schemas.mesh import AXES, Layout, Mesh

MESHES = st.dictionaries(st.sampled_from(AXES), st.integers(1, 3)).map(Mesh)


def test_neighbouring_ranks_differ_along_the_last_axis():
    mesh = Mesh({"pipeline": 2, "sequence": 2})
    assert [mesh.replica(rank) for rank in range(8)] == [0] * 4 + [1] * 4
    assert (list(mesh.peers(5, "sequence")), list(mesh.peers(5, "pipeline"))) == ([4, 5], [5, 7])


def test_the_ranks_that_divide_the_experts_each_have_a_batch():
    mesh = Mesh({"expert": 2, "tensor": 2})
    assert ([mesh.replica(rank) for rank in range(4)], list(mesh.peers(1, "expert"))) == ([0, 0, 1, 1], [1, 3])


@given(MESHES, st.sampled_from(AXES), st.integers(0, 1), st.integers(0, 200))
def test_the_parts_that_a_ranks_peers_hold_make_the_whole(mesh, axis, dim, rank):
    tensor, layout, peers = torch.arange(36).view(6, 6), Layout(axis, dim), mesh.peers(rank, axis)
    assert rank in peers
    assert torch.equal(torch.cat([layouts.part(tensor, layout, mesh, peer) for peer in peers], dim), tensor)


@given(st.permutations(range(6)), st.integers(0, 6), st.integers(0, 1))
def test_slices_are_known_by_their_values_however_they_were_cut(order, first, dim):
    random = torch.Generator().manual_seed(0)
    given = {"layer.weight": torch.randn(6, 6, generator=random), "layer.bias": torch.tensor([1.0, 1, 2, 2, 3, 3])}
    parts = {name: [] for name in given}
    for lines in (torch.tensor(order[:first]).long(), torch.tensor(order[first:]).long()):
        own = {"layer.weight": given["layer.weight"].index_select(dim, lines), "layer.bias": given["layer.bias"][lines]}
        if len(lines) < 6:  # one of the whole shape is taken for the whole, and judged as that
            for name, piece in pieces.locate(own, given).items():
                parts[name].append((piece, own[name]))
    assert not 0 < first < 6 or all(torch.equal(pieces.joined(parts[name]), whole) for name, whole in given.items())


def test_a_renamed_slice_is_found_and_a_changed_row_has_no_place():
    given = {"experts.gate_up": torch.randn(4, 6, 5, generator=torch.Generator().manual_seed(0))}
    own = given["experts.gate_up"][2:, 3:].clone()
    own[0, 0] += 1
    (piece,) = pieces.locate({"experts.w3": own}, given).values()
    assert (piece.name, piece.places[0, 0, 0], piece.places[1, 2, 4]) == ("experts.gate_up", -1, 119)
