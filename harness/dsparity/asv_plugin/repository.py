"""The repository that asv walks: the one in asv.conf.json, or whatever `DSPARITY_REPO` names."""

import os

from asv.plugins.git import Git
from asv.util import ProcessError, UserError

from dsparity.asv_plugin.orders import TrackOrder
from dsparity.asv_plugin.refusals import as_asv_errors
from dsparity.versions import releases, specs
from dsparity.versions.git import Repository


class ChosenRepository(Git):
    dvcs = "dsparity"

    def __init__(self, url: str, mirror_path: str) -> None:
        order = TrackOrder.received()
        self._choice = os.environ.get("DSPARITY_REPO") or url
        with as_asv_errors():
            self.source = (
                Repository(order.repository_path, order.repository_name)
                if order
                else specs.open_repository(self._choice, update=False)
            )
        super().__init__(str(self.source.path), mirror_path)
        self._default_branch = self.source.branch()
        self._current = order is not None
        #: `asv publish` asks once for each series that has changed in a range.
        self._ranges: dict[str, list[str]] = {}

    @classmethod
    def url_match(cls, url: str) -> bool:
        return False

    def pull(self) -> None:
        if not self._current:
            with as_asv_errors():
                specs.open_repository(self._choice)
            self._current, self._ranges = True, {}

    def get_hashes_from_range(self, range_spec: str) -> list[str]:
        try:
            self._ranges[range_spec] = self._ranges.get(range_spec) or super().get_hashes_from_range(range_spec)
            return list(self._ranges[range_spec])
        except ProcessError as error:
            raise UserError(f"{range_spec!r} is not a range of commits in {self.source.name}") from error

    def get_revisions(self, commits: set[str]) -> dict[str, int]:
        revisions = super().get_revisions(commits)
        if foreign := sorted(commits - revisions.keys()):
            raise UserError(
                f"the results hold commit {foreign[0][:8]}, which {self.source.name} does not have: set DSPARITY_REPO "
                "as it was for `asv run`, or use `dsparity publish`, which leaves such commits out"
            )
        return revisions

    @property
    def is_release_history(self) -> bool:
        return self.source.name == releases.NAME
