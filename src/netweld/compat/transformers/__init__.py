"""`onnxruntime.transformers`: the helper that optimum needs, and the real tools where installed."""

import sys

from netweld.compat.installation import real_folders

__path__ += real_folders("transformers")
sys.path += real_folders("transformers")  # they import each other by their bare names
