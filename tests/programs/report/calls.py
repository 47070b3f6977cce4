"""Two lines that reach MPI through the same C code. A comment marks each."""

from array import array

from mpi4py import MPI


def solve() -> None:
    for _ in range(10):
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, array("d", [0, 0, 0]))  # first
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, array("d", [0]))  # second


solve()
