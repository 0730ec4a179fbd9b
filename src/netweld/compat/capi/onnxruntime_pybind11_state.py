from netweld.compat.exceptions import *  # noqa: F403
from netweld.compat.runtime_names import *  # noqa: F403
