//! Writes `docs/mpi-support.md`, the list of supported functions.

use crate::Table;
use crate::functions::Function;

/// Where the page is kept.
pub const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/mpi-support.md");

const INTRODUCTION: &str = "\
<!-- Generated from capi/table: edit the table, not this page. -->
# Supported MPI functions

This page lists every MPI function and says whether Trunkline supports it. A program links even if
it names an unsupported function, and a call to one raises `MPI_ERR_UNSUPPORTED_OPERATION`.

Every function of MPI 4.1 is exported under its `MPI_` and `PMPI_` names, by a C library for each of
three binary interfaces (ABIs). A large-count variant (`_c`) is supported whenever its function is.

| ABI | C library | What it leaves out | Fortran libraries |
|---|---|---|---|
| MPICH's | `libmpi.so.12` | Nothing | `libmpifort.so.12` |
| Open MPI's | `libmpi.so.40` | Nearly all large-count variants | `libmpi_mpifh.so.40`, `libmpi_usempi_ignore_tkr.so.40`, `libmpi_usempif08.so.40` |
| The standard's | `libmpi_abi.so.1` | The functions that the standard has removed, and the `c2f` and `f2c` conversions | None |

In [Fortran](fortran.md), `mpif.h`, `use mpi` and `use mpi_f08` have the same functions as C, and
also `MPI_F_sync_reg`. The two modules have `MPI_Sizeof`, but `mpif.h` does not. Fortran lacks what
the standard defines only for C: `MPI_T_*`, and the conversions `_c2f`, `_f2c`, `_c2f08`, `_f082c`,
`_toint` and `_fromint`.

The [last section](#other-libraries-extensions) lists the extensions of MPICH, Intel MPI and Open
MPI. Each is exported, for C only, by the library with the ABI that it comes from. The functions
that ask about GPU support answer that there is none. The persistent collectives also have their
older names, such as `MPIX_Bcast_init`, and `MPI_Remove_error_*` are also exported as
`MPIX_Delete_error_*`. The functions for [fault tolerance](fault-tolerance.md) exist in C and
Fortran, in the ABIs of MPICH and Open MPI.

Binaries that use the C++ classes (`MPI::`) of MPICH, Intel MPI or Open MPI run on Trunkline's
`libmpicxx.so.12` and `libmpi_cxx.so.40`. You cannot compile such code with Trunkline, because its
`mpi.h` does not declare those classes, which MPI 3.0 removed.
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
