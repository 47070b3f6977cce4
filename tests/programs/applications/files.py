"""Each rank writes a row of an HDF5 or netCDF file, which the first rank then reads."""

import importlib
import sys

# The library is imported before mpi4py, so it is the one that loads MPI.
library = importlib.import_module(sys.argv[1])
world = importlib.import_module("mpi4py.MPI").COMM_WORLD

if sys.argv[1] == "h5py":
    file = library.File("rows", "w", driver="mpio", comm=world)
    rows = file.create_dataset("rows", (world.size, 1000), "f8")
else:
    file = library.Dataset("rows", "w", parallel=True, comm=world)
    file.createDimension("rank", world.size)
    file.createDimension("column", 1000)
    rows = file.createVariable("rows", "f8", ("rank", "column"))
    rows.set_collective(True)
rows[world.rank, :] = [column ** (world.rank + 0.5) for column in range(1000)]
file.close()

if world.rank == 0:
    file = (library.File if sys.argv[1] == "h5py" else library.Dataset)("rows", "r")
    print("result", *file["rows"][:].sum(axis=1))
    file.close()
