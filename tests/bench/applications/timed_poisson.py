"""PETSc solves a Poisson problem on a grid of 32 by 32 points, again and again."""

import importlib
import time

petsc = importlib.import_module("petsc4py.PETSc")
SIDE, SOLVES = 32, 500

matrix = petsc.Mat().createAIJ(SIDE * SIDE, nnz=5)
for row in range(*matrix.getOwnershipRange()):
    matrix[row, row] = 4
    for column in (row - SIDE, row - 1, row + 1, row + SIDE):
        if 0 <= column < SIDE * SIDE:
            matrix[row, column] = -1
matrix.assemble()
solution, load = matrix.createVecs()
load.set(1)
solver = petsc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.solve(load, solution)

start = time.perf_counter()
for _ in range(SOLVES):
    solver.solve(load, solution)
seconds = time.perf_counter() - start
assert solver.getConvergedReason() > 0 and matrix.comm.size > 1
petsc.Sys.Print("seconds", seconds)
