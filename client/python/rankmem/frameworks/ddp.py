"""DistributedDataParallel keeps the user's model in its attribute `module`."""

from torch.nn.parallel import DistributedDataParallel

from rankmem.frameworks._framework import Framework

FRAMEWORK = Framework(wrapped_children={"module": DistributedDataParallel})
