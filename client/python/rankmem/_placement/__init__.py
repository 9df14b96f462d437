"""This package finds the rank's placement: its own part in a parallel job.

A placement is the message of proto/rankmem/v1/placement.proto, from which the aggregator derives
peer groups. It has facts only, and its size does not grow with the job's.
"""

from rankmem._placement.reporter import PlacementReporter

__all__ = ["PlacementReporter"]
