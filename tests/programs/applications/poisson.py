"""PETSc solves a one-dimensional Poisson problem by conjugate gradients."""

import importlib

petsc = importlib.import_module("petsc4py.PETSc")
SIZE = 60

matrix = petsc.Mat().createAIJ(SIZE, nnz=3)
for row in range(*matrix.getOwnershipRange()):
    for column in range(max(row - 1, 0), min(row + 2, SIZE)):
        matrix[row, column] = 2 if row == column else -1
matrix.assemble()
solution, load = matrix.createVecs()
load.set(1)
solver = petsc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.solve(load, solution)
petsc.Sys.Print("result", solution.norm(), solver.its, matrix.comm.size)
