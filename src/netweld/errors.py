"""Every refusal that netweld makes is one of these."""


class NetweldError(Exception):
    """netweld refuses a model, an option or an input; the message names the cause."""


class ModelError(NetweldError):
    """The model cannot be read, or contradicts itself."""


class UnsupportedError(NetweldError):
    """The model or the option is valid, but netweld cannot handle it here."""


class InputError(NetweldError):
    """A feed or an argument does not fit the model."""


class CheckError(NetweldError):
    """A result differs from the original model's."""


def root_cause(error: BaseException) -> str:
    """Another library's error in one short line: they wrap causes, and print whole arrays."""
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
