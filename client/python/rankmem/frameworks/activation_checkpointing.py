"""torch's `checkpoint_wrapper` and `offload_wrapper` wrap the module that they are applied to."""

from rankmem.frameworks._framework import Framework

FRAMEWORK = Framework(
    wrapped_children={"_checkpoint_wrapped_module": ("torch.nn.modules.module.Module",)}
)
