"""torch.compile wraps the module that it compiles, and Inductor runs code that it has written."""

import os

from rankmem.frameworks._framework import Framework

FRAMEWORK = Framework(
    wrapped_children={"_orig_mod": ("torch.nn.modules.module.Module",)},
    generated_code=lambda: [os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")],
)
