//! MPI datatypes, packing and reductions.
