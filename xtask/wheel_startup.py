"""Tells mpi4py where the wheel's library is. A .pth file imports this when Python starts."""

import os


def offer_library() -> None:
    environment = os.path.normpath(os.path.join(__file__, "../../../.."))
    names = ["libmpi.so", "libmpi.so.12", "libmpi.so.40"]
    if any(os.path.exists(f"{environment}/lib/{name}") for name in names):
        return
    # Under mpirun, the loader gives mpi4py the ABI that the machine's other packages use.
    if "trunkline/redirect.so" in os.environ.get("LD_AUDIT", ""):
        return
    library = f"{environment}/libexec/trunkline-wheel/lib/libmpi.so.12"
    if os.path.exists(library):
        os.environ.setdefault("MPI4PY_LIBMPI", library)


offer_library()
