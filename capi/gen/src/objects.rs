//! The objects whose addresses are the predefined handles of Open MPI's C ABI.

use crate::{Abi, Table};

/// One exported object.
pub struct Object<'a> {
    /// Its symbol.
    pub symbol: &'a str,
    /// The C type of its handle.
    pub c_type: &'a str,
    /// Fortran's handle for it.
    pub number: i64,
}

impl Object<'_> {
    /// Its size in Open MPI, at which executables make room for a copy of it.
    fn size(&self) -> usize {
        match self.c_type {
            "MPI_Op" => 2048,
            "MPI_File" => 1536,
            "MPI_Errhandler" => 1024,
            "MPI_Comm" | "MPI_Datatype" | "MPI_Session" | "MPI_Win" => 512,
            _ => 256,
        }
    }
}

/// Every object, once.
pub fn all(table: &Table) -> Vec<Object<'_>> {
    let mut objects: Vec<Object> = Vec::new();
    for section in &table.sections {
        for constant in &section.constants {
            if let Some((symbol, number)) =
                constant.object.as_deref().zip(constant.value(Abi::OpenMpi))
                && objects.iter().all(|earlier| earlier.symbol != symbol)
            {
                objects.push(Object {
                    symbol,
                    c_type: &section.c_type,
                    number,
                });
            }
        }
    }
    objects
}

/// C that defines the objects, and tells the bindings their addresses when the library is loaded.
pub fn definitions(table: &Table) -> String {
    let (mut text, mut addresses) = (String::new(), String::new());
    for object in all(table) {
        let (symbol, size) = (object.symbol, object.size());
        emit!(text, "__attribute__((aligned(32))) char {symbol}[{size}];");
        emit!(addresses, "        {symbol},");
    }
    format!(
        "{text}void trunkline_open_mpi_objects(void *const *addresses);
__attribute__((constructor)) static void start(void)
{{
    static void *const addresses[] = {{\n{addresses}    }};
    trunkline_open_mpi_objects(addresses);
}}\n"
    )
}
