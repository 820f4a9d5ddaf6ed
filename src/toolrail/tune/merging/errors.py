"""The one error of a merge."""


class MergeError(ValueError):
    """The models can't be merged, and nothing was written. The message names the cause."""
