//! `docs/mpi-support.md`.

use crate::Table;
use crate::functions::Function;

/// Where the page is kept.
pub const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/mpi-support.md");

const INTRODUCTION: &str = "\
<!-- Generated from capi/table: edit the table, not this page. -->
# Supported MPI functions

Every function of MPI 4.1 links, under its `MPI_` and `PMPI_` names, from `libmpi.so.12` (the
MPICH ABI) and from `libmpi_abi.so.1` (the standard ABI, which omits the removed functions and
the `c2f` conversions). `libmpi.so.40` (Open MPI's ABI) has them too, without the large-count
variants. An unsupported function raises `MPI_ERR_UNSUPPORTED_OPERATION`.
A function's large-count variant (`_c`) is supported whenever the function is.

`libmpifort.so.12` gives `mpif.h`, `use mpi` and `use mpi_f08` the same functions, and
`MPI_F_sync_reg`. Both modules have `MPI_Sizeof`. Fortran lacks:

- what only C has: `MPI_T_*` and the conversions `_c2f`, `_f2c`, `_c2f08`, `_f082c`, `_toint` and
  `_fromint`;
- `MPI_SIZEOF` in `mpif.h`.

[Fortran](fortran.md) describes array sections and what else differs from C.

The last chapter lists the extensions of MPICH, Intel MPI and Open MPI. Each links, for C only, from
our library with the same ABI. The queries about GPUs answer no. A rank's death ends the job, so the
calls of fault tolerance report no failed process. The persistent collectives also have their older
names, such as `MPIX_Bcast_init`, and `MPI_Remove_error_*` are also called `MPIX_Delete_error_*`.

Binaries that use the C++ classes (`MPI::`) of MPICH, Intel MPI or Open MPI run on
`libmpicxx.so.12` and `libmpi_cxx.so.40`. Trunkline's own `mpi.h` does not declare those classes,
which MPI 3.0 removed.
";

/// The text of the page.
pub fn generate(table: &Table) -> String {
    let mut text =
        format!("{INTRODUCTION}\n| Chapter | Supported | Unsupported |\n|---|---:|---:|\n");
    let mut lists = String::new();
    for chapter in &table.chapters {
        let (supported, unsupported): (Vec<_>, Vec<_>) = chapter
            .functions
            .iter()
            .filter(|function| !function.name.starts_with("MPIR_"))
            .partition(|function| function.implementation.is_some());
        emit!(
            text,
            "| {} | {} | {} |",
            chapter.title,
            supported.len(),
            unsupported.len()
        );
        emit!(lists, "\n## {}", chapter.title);
        list(&mut lists, "Supported", &supported);
        list(&mut lists, "Unsupported", &unsupported);
    }
    text + &lists
}

fn list(text: &mut String, label: &str, functions: &[&Function]) {
    if functions.is_empty() {
        return;
    }
    let names: Vec<_> = functions
        .iter()
        .map(|function| format!("`{}`", function.name))
        .collect();
    let lines: Vec<_> = names.chunks(4).map(|line| line.join(", ")).collect();
    emit!(text, "\n**{label}:**\n{}", lines.join(",\n"));
}
