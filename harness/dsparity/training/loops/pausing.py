"""Takes one step at a time of a loop that belongs to someone else, such as the Trainer or a user's script."""

from collections.abc import Callable

import greenlet


class Pausing:
    """The body runs in this thread, so that the meters see it as they see any other step."""

    def __init__(self, body: Callable[[], object]) -> None:
        self._body = greenlet.greenlet(body)

    def go_on(self) -> bool:
        """Until it next pauses. False if it has ended instead."""
        self._body.switch()
        return not self._body.dead

    def pause(self) -> None:
        """Called from within the body."""
        assert self._body.parent is not None
        self._body.parent.switch()
