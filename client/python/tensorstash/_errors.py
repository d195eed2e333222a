"""The extension raises these by name."""


class Error(Exception):
    """The base of every error of tensorstash's own."""


class InvalidArgument(Error, ValueError):
    """An argument, or the order of calls, is wrong."""


class OutOfRange(Error):
    """A size overflows or passes a limit. An index out of bounds is an IndexError."""


class NotFound(Error):
    """There is no such dataset, version or field."""


class AlreadyExists(Error):
    """The name is taken, and the writer's mode does not allow for that."""


class Incomplete(Error):
    """The dataset is still filling."""


class DataLoss(Error):
    """Stored data failed verification."""


class ResourceExhausted(Error):
    """The disk, the memory or a quota is full."""


class PermissionDenied(Error):
    """The daemon or the file system refused this user or token."""


class Unavailable(Error):
    """The daemon cannot be reached, or the connection was lost."""


class Unimplemented(Error):
    """This program cannot read what is stored, or do what was asked."""
