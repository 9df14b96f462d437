"""FullyShardedDataParallel wraps each module that it shards.

FSDP2 (`fully_shard`) wraps none. Its parameters are DTensors, which tensor_subclasses.py covers.
"""

from torch.nn import Module

from rankmem.frameworks._framework import Framework

# Importing the wrapper's class would slow down the start of every job.
FRAMEWORK = Framework(wrapped_children={"_fsdp_wrapped_module": Module})
