"""What the dashboard makes of records that are in memory."""

from dsparity.report.dashboard.events import Trail


def events_of(history):
    """The trail is stored and read back at every commit, as it is between publishings."""
    trail = Trail()
    for index, record in enumerate(history):
        if record:
            trail.add(index, record, history.__getitem__)
        trail = Trail.model_validate_json(trail.model_dump_json())
    return trail.events()
