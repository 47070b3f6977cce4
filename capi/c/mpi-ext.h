/* For programs that were written for Open MPI's extensions. Trunkline's mpi.h declares them all. */
#ifndef TRUNKLINE_MPI_EXT_H
#define TRUNKLINE_MPI_EXT_H

#include <mpi.h>

#ifdef MPIX_ERR_REVOKED
#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define MPI_ERR_PROC_FAILED MPIX_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED_PENDING MPIX_ERR_PROC_FAILED_PENDING
#define MPI_ERR_REVOKED MPIX_ERR_REVOKED
#define MPI_FT MPIX_FT
#endif

#endif
