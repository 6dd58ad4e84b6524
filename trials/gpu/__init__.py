"""`make gpu-test`: every CUDA path. `make gpu-kit` packs what a host without a network lacks."""

from trials import CHECKOUT, PINNED

KIT = CHECKOUT / "gpu-kit"
#: The two that stock asv walks.
RELEASES = ("0.20.3", PINNED)
