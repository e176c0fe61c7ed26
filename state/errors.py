"""The one exception that is shown to people without a traceback."""


class FreshrecallError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""


class DiskError(FreshrecallError):
    """The disk failed under the model. No record is to blame."""
