"""torch.compile wraps the module that it compiles, and Inductor runs code that it has written."""

import os

from torch.nn import Module

from rankmem.frameworks._framework import Framework

FRAMEWORK = Framework(
    wrapped_children={"_orig_mod": Module},
    generated_code=lambda: [os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")],
)
