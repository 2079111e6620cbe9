"""Training one model on several processes or machines, through MPI."""

from cnnkit.distribution.data_parallel import DataParallel, distribution, set_distribution

__all__ = ["DataParallel", "distribution", "set_distribution"]
