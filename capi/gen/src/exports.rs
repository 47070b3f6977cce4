//! What the linker needs to make one ABI's library out of the archive that holds all.

use crate::{Abi, Table, objects};

/// The symbols of `c/mpich.c`.
const MPICH_SYMBOLS: [&str; 8] = [
    "MPIR_Dup_fn",
    "MPI_F08_STATUSES_IGNORE",
    "MPI_F08_STATUS_IGNORE",
    "MPI_F_STATUSES_IGNORE",
    "MPI_F_STATUS_IGNORE",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
    "MPI_WEIGHTS_EMPTY",
];

/// The symbols of `c/open_mpi.c`.
const OPEN_MPI_SYMBOLS: [&str; 3] = ["MPI_F*_STATUS*_IGNORE", "OMPI_C_MPI_*_FN", "mpi_fortran_*_"];

/// The functions of `src/cells.rs`, which the Fortran libraries call.
const FORTRAN_ATTRIBUTES: [&str; 2] = ["MPIR_Fortran_attribute", "MPIR_Is_fortran_attribute"];

/// Those of `src/sections`. Open MPI's `mpi_f08` passes no descriptors.
const FORTRAN_SECTIONS: [&str; 4] = [
    "MPIR_Fortran_describe_section",
    "MPIR_Fortran_require_contiguous",
    "MPIR_Fortran_stage_section",
    "MPIR_Fortran_unstage",
];

/// The archive's name for the function that `abi` exports as `name`.
pub fn entry_point(abi: Abi, name: &str) -> String {
    format!("trunkline_{abi:?}_{name}").to_lowercase()
}

fn names(table: &Table, abi: Abi) -> impl Iterator<Item = String> {
    table
        .functions()
        .flat_map(move |function| function.variants_in(abi))
        .map(|(name, _)| name)
}

/// Each name that `abi` exports with a profiling twin, and the function that it stands for.
fn exported(table: &Table, abi: Abi) -> impl Iterator<Item = (String, String)> {
    let aliases = (table.functions_of(abi))
        .filter(move |_| abi != Abi::Standard)
        .filter_map(|function| Some((function.alias.clone()?, function.name.clone())));
    names(table, abi).map(|it| (it.clone(), it)).chain(aliases)
}

/// What the Fortran libraries of `abi` call, besides MPI's functions.
fn fortran_support(table: &Table, abi: Abi) -> Vec<String> {
    let support = FORTRAN_ATTRIBUTES.map(str::to_owned).into_iter();
    let entry_points =
        names(table, Abi::OpenMpiFortran).map(|it| entry_point(Abi::OpenMpiFortran, &it));
    match abi {
        Abi::Mpich => support.chain(FORTRAN_SECTIONS.map(str::to_owned)).collect(),
        Abi::Standard => Vec::new(),
        Abi::OpenMpi | Abi::OpenMpiFortran => support.chain(entry_points).collect(),
    }
}

/// A linker script that gives each entry point its `MPI_` and `PMPI_` names.
pub fn aliases(table: &Table, abi: Abi) -> String {
    let mut text = String::new();
    for (name, function) in exported(table, abi) {
        let entry = entry_point(abi, &function);
        emit!(
            text,
            "EXTERN({entry})\n{name} = {entry};\nP{name} = {entry};"
        );
    }
    for name in fortran_support(table, abi) {
        emit!(text, "EXTERN({name})");
    }
    text
}

/// A version script that hides everything else.
pub fn visibility(table: &Table, abi: Abi) -> String {
    let mut text = String::from("{\n  global:\n");
    for (name, _) in exported(table, abi) {
        emit!(text, "    {name}; P{name};");
    }
    let mut others = fortran_support(table, abi);
    if abi == Abi::Mpich {
        others.extend(MPICH_SYMBOLS.map(str::to_owned));
    }
    if abi == Abi::OpenMpi {
        others.extend(OPEN_MPI_SYMBOLS.map(str::to_owned));
        others.extend(objects::all(table).iter().map(|it| it.symbol.to_owned()));
    }
    for name in others {
        emit!(text, "    {name};");
    }
    text + "  local: *;\n};\n"
}
