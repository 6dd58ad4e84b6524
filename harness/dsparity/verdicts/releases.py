"""Where a record's DeepSpeed stands among the releases."""

from packaging.version import InvalidVersion, Version

from dsparity.schemas.record import Record


def is_from(record: Record, release: str) -> bool:
    """Whether it is that release or later. A commit counts as the release that it leads up to."""
    try:
        return Version(Version(record.provenance.deepspeed.version).base_version) >= Version(release)
    except InvalidVersion:
        return False
