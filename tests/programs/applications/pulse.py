"""Meep sends a pulse across a cell that the ranks share."""

import importlib

meep = importlib.import_module("meep")

pulse = meep.GaussianSource(frequency=0.5, fwidth=0.5)
source = meep.Source(pulse, component=meep.Ez, center=meep.Vector3(-2, 0))
cell = meep.Simulation(cell_size=meep.Vector3(8, 4), resolution=8, sources=[source])
cell.run(until=16)
field = cell.get_field_point(meep.Ez, meep.Vector3(2, 1)).real
print("result", field, meep.count_processors())
