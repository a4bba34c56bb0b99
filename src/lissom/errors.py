"""The errors and warnings that users see."""


class LissomError(Exception):
    """Base of every error that Lissom raises on purpose."""


class ModelError(LissomError):
    """The model is unreadable, damaged or contradicts itself."""


class UnsupportedError(LissomError):
    """The model is valid, but uses something that Lissom does not handle."""


class InputError(LissomError):
    """The feeds or options do not fit the model."""


class StoppedError(LissomError):
    """A call was ended before it was done. The model and its state are as they were."""


class TimeLimitError(StoppedError, TimeoutError):
    """A call ran out of time."""


class FallbackWarning(UserWarning):
    """Some of a model's operators are not compiled, and run in Python or in PyTorch."""
