"""How many processes a launcher says that it started."""

import os
from typing import NamedTuple

_USE_OWN_MPIEXEC = "Use the mpiexec of that library"


class Launcher(NamedTuple):
    """The variables that a launcher gives each process, and what to do if MPI cannot follow it."""

    name: str
    #: The number of processes, if it tells that.
    size: str | None
    rank: str
    advice: str = _USE_OWN_MPIEXEC
    #: Scripts use these names for ends of their own, so each counts only beside the other.
    needs_both: bool = False
    #: With this variable, `size` counts tasks that do not run this script.
    interactive: str | None = None


#: Those that others start come first, since they inherit the variables of those others.
_LAUNCHERS = (
    Launcher("Open MPI", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    Launcher("MVAPICH", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    Launcher("The launcher of MPICH, Intel MPI or another PMI", "PMI_SIZE", "PMI_RANK"),
    Launcher("torchrun", "WORLD_SIZE", "RANK", needs_both=True),
    Launcher("Cray's PALS", None, "PALS_RANKID", "Build mpi4py with Cray's MPI"),
    Launcher("Cray's aprun", None, "ALPS_APP_PE", "Build mpi4py with Cray's MPI"),
    # Not SLURM_NTASKS, which the lone process of an sbatch script has too.
    Launcher(
        "Slurm's srun",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_PROCID",
        "Give srun `--mpi=pmix` or `--mpi=pmi2`, whichever that library supports, or use its "
        "mpiexec",
        interactive="SLURM_PTY_PORT",
    ),
    Launcher("A PMIx launcher", None, "PMIX_RANK"),
)


def check_all_connected(connected: int, library: str) -> None:
    """Raises if more processes were started than the `connected` that MPI has found."""
    for launcher in _LAUNCHERS:
        size, rank = _number(launcher.size), _number(launcher.rank)
        if launcher.needs_both and None in (size, rank):
            continue
        if _number(launcher.interactive) is not None:
            size = None
        started = max(size or 0, (rank or 0) + 1)
        if started > connected:
            raise RuntimeError(
                f"{launcher.name} says that {'' if size else 'at least '}{started} ranks were "
                f"started, but they cannot see each other, so each would train alone. mpi4py "
                f"loaded {library}. {launcher.advice}. If they are meant to train apart, pass "
                f"`mpi4py.MPI.COMM_SELF` to DataParallel."
            )
        if size:
            return


def _number(variable: str | None) -> int | None:
    text = os.environ.get(variable, "") if variable else ""
    return int(text) if text.isdecimal() else None
