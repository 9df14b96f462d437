"""DataParallel keeps the user's model in its attribute `module`."""

from rankmem.frameworks._framework import Framework

FRAMEWORK = Framework(
    wrapped_children={"module": ("torch.nn.parallel.data_parallel.DataParallel",)}
)
