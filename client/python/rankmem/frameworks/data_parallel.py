"""DataParallel keeps the user's model in its attribute `module`."""

from torch.nn.parallel import DataParallel

from rankmem.frameworks._framework import Framework

FRAMEWORK = Framework(wrapped_children={"module": DataParallel})
