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
