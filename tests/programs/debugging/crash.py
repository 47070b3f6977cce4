"""Crashes or waits for ever, in the library that its first argument names."""

import ctypes
import sys

mpi = ctypes.CDLL(sys.argv[1])
WORLD = 0x44000000


def größe(how: str) -> None:
    if how == "wait":
        mpi.MPI_Probe(-2, 0, WORLD, ctypes.c_void_p(1))  # wait
    mpi.MPI_Barrier(WORLD)
    ctypes.string_at(8)  # crash


mpi.MPI_Init(None, None)
größe(sys.argv[2])  # main
