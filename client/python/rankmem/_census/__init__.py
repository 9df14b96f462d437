"""A census finds out what holds a rank's tensors, such as `trainer.log["outputs"]`.

`roots` lists the program's variables, the probe follows their references, and `chains` puts each
path into words.
"""

from rankmem._census.taker import CensusTaker

__all__ = ["CensusTaker"]
