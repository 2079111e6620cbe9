"""What launchers leave in the environment, against the ranks that MPI finds."""

import importlib.util
import os

import pytest

from cnnkit.distribution.launchers import check_all_connected
from fault_helpers import run_script

BATCH_SCRIPT = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0"
SRUN = f"{BATCH_SCRIPT} SLURM_STEP_NUM_TASKS=4"


def check(variables, connected):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
        check_all_connected(connected, "Some MPI")


@pytest.mark.parametrize(
    ("variables", "launcher"),
    [
        (SRUN, "srun"),
        (f"{SRUN} SLURM_PROCID=3", "srun"),
        (f"{SRUN} PMIX_RANK=0", "srun"),
        (f"{SRUN} SLURM_PTY_PORT=4000 SLURM_PROCID=1", "srun"),
        (f"{BATCH_SCRIPT} OMPI_COMM_WORLD_SIZE=4", "Open MPI"),
        ("PMI_SIZE=4 PMI_RANK=0", "Intel MPI"),
        ("MV2_COMM_WORLD_SIZE=4", "MVAPICH"),
        ("PALS_RANKID=3", "Cray"),
        ("ALPS_APP_PE=1", "Cray"),
        ("PMIX_RANK=2", "PMIx"),
        ("WORLD_SIZE=4 RANK=0", "torchrun"),
        ("SLURM_STEP_NUM_TASKS=1 WORLD_SIZE=4 RANK=0", "torchrun"),
    ],
)
def test_ranks_that_cannot_see_each_other_raise(variables, launcher):
    with pytest.raises(RuntimeError, match=f"{launcher}.* cannot see each other.* Some MPI"):
        check(variables, connected=1)
    check(variables, connected=4)


@pytest.mark.parametrize(
    ("variables", "connected"),
    [
        ("", 1),
        (BATCH_SCRIPT, 1),
        (f"{BATCH_SCRIPT} WORLD_SIZE=4", 1),
        (f"{BATCH_SCRIPT} SLURM_STEP_NUM_TASKS=1", 1),
        (f"{SRUN} SLURM_PTY_PORT=4000", 1),
        # mpiexec has srun start one daemon on each node of the allocation.
        (f"{SRUN} SLURM_PROCID=3 PMI_SIZE=2 PMI_RANK=1", 2),
        (f"{SRUN} OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", 1),
        ("RANK=16", 1),
        ("RANK=major WORLD_SIZE=large PMI_SIZE=", 1),
    ],
)
def test_a_job_that_is_whole_passes(variables, connected):
    check(variables, connected)


@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")
def test_tasks_train_apart_only_if_they_ask_to():
    run_script("""
        import os, pytest
        from mpi4py import MPI
        from cnnkit.distribution import DataParallel

        os.environ.update(SLURM_STEP_NUM_TASKS="3", SLURM_PROCID="0")
        with pytest.raises(RuntimeError, match="3 ranks were started.*--mpi=pmix"):
            DataParallel()
        assert DataParallel(MPI.COMM_SELF).size == 1
    """)
