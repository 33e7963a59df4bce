"""Exception and warning types whose messages are shown to users without a traceback."""


class InputError(ValueError):
    """A file or setting is invalid. The message says what to change; commands exit 2."""


class InputWarning(UserWarning):
    """The input was predicted, but less accurately than the model's validation MAE suggests."""


class RunError(RuntimeError):
    """The input was valid, but the run failed. The message gives the cause; commands exit 1."""
