from netweld.compat.runtime_names import *  # noqa: F403
