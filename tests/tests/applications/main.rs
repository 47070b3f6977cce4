//! A packaged application of each ABI gives the same result on Trunkline as on its own MPI.

mod comparison;

use comparison::{Case, conda};

fn h5py(mpi: &str) {
    let h5py = format!("h5py=*=mpi_{mpi}*");
    let packages = conda(&format!("apps-h5py-{mpi}"), &[mpi, &h5py]);
    Case::new("python3 files.py h5py").check(packages);
}

trunkline_tests::tests! {
    conda_mpich_h5py: h5py("mpich");
    conda_open_mpi_h5py: h5py("openmpi");
}
