"""Meep follows a pulse in a cell of 32 by 32 points."""

import importlib
import time

meep = importlib.import_module("meep")
meep.verbosity(0)

pulse = meep.GaussianSource(frequency=0.5, fwidth=0.5)
source = meep.Source(pulse, component=meep.Ez, center=meep.Vector3(-1, 0))
cell = meep.Simulation(cell_size=meep.Vector3(4, 4), resolution=8, sources=[source])
cell.run(until=10)

start = time.perf_counter()
cell.run(until=1000)
seconds = time.perf_counter() - start
assert cell.get_field_point(meep.Ez, meep.Vector3(1, 1)) != 0
assert meep.count_processors() > 1
print("seconds", seconds)
