"""Exceptions that say whose fault something is."""


class UsageError(Exception):
    """Bad input. The message is one line that names the cause."""


class HarnessError(Exception):
    """The harness or the machine is at fault, so nothing is known about DeepSpeed."""


class Unsupported(Exception):
    """This version of DeepSpeed lacks the feature."""


class Incompatible(Exception):
    """This version of DeepSpeed has the feature, but not with this torch."""


class Unsuited(Exception):
    """The scenario cannot run on these ranks."""


class Unequipped(Exception):
    """This machine lacks something. The message says what to install."""
