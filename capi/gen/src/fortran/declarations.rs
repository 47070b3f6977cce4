//! `mpif.h` and the source of the modules `mpi` and `mpi_f08`.

use heck::ToUpperCamelCase;

use super::buffers::{has_buffers, is_buffer, keeps_buffers};
use super::{
    Style, f08_styles, functions, has_error_argument, has_large_integer, has_small_attributes,
    is_handle, is_omitted, is_small_address,
};
use crate::functions::Function;
use crate::kinds::{HANDLES, Parameter, Shape};
use crate::{Abi, Table};

const SHARED: &str = include_str!("../../../fortran/shared.inc");
const INTEGERS: &str = include_str!("../../../fortran/integers.inc");
const ADDRESS: &str = "integer(MPI_ADDRESS_KIND)";

/// The text of `mpif.h`, which is valid in both fixed and free form.
pub fn include_file(table: &Table) -> String {
    let mut text = String::from("! Trunkline's MPI interface. Generated; do not edit.\n");
    text += &constants(table, Style::Integers);
    text += INTEGERS;
    text += SHARED;
    for function in functions(table) {
        if let Some(result) = function.result_type().map(number_type) {
            let name = function.name.to_uppercase();
            emit!(text, "      {} {name}, P{name}", result.to_uppercase());
            emit!(text, "      EXTERNAL {name}, P{name}");
        }
    }
    text
}

/// The source of both modules: `fortran/modules.f90` with its `!@` lines filled in.
pub fn modules(table: &Table) -> String {
    let mut text = String::new();
    for line in include_str!("../../../fortran/modules.f90").lines() {
        match line.trim() {
            "!@handle types" => text += &for_each_handle(HANDLE_TYPE),
            "!@handle comparisons" => text += &for_each_handle(HANDLE_COMPARISONS),
            "!@integer constants" => {
                text += &(constants(table, Style::Integers) + INTEGERS + SHARED)
            }
            "!@f08 constants" => text += &(constants(table, Style::F08) + SHARED),
            "!@integer interfaces" => functions(table)
                .for_each(|each| write_interfaces(&mut text, each, &[Style::Integers])),
            "!@f08 interfaces" => functions(table)
                .for_each(|each| write_interfaces(&mut text, each, f08_styles(each))),
            _ => emit!(text, "{line}"),
        }
    }
    text
}

const HANDLE_TYPE: &str = "
type, bind(C) :: MPI_@
  integer(c_int) :: MPI_VAL
end type
interface operator(==)
  module procedure trunkline_same_@
end interface
interface operator(/=)
  module procedure trunkline_other_@
end interface
";

const HANDLE_COMPARISONS: &str = "
elemental logical function trunkline_same_@(a, b)
  type(MPI_@), intent(in) :: a, b
  trunkline_same_@ = a%MPI_VAL == b%MPI_VAL
end function
elemental logical function trunkline_other_@(a, b)
  type(MPI_@), intent(in) :: a, b
  trunkline_other_@ = a%MPI_VAL /= b%MPI_VAL
end function
";

fn for_each_handle(template: &str) -> String {
    HANDLES
        .map(|kind| template.replace('@', &kind.to_upper_camel_case()))
        .concat()
}

fn constants(table: &Table, style: Style) -> String {
    let mut text = String::new();
    for section in &table.sections {
        let (c_type, is_handle) = (&section.c_type, is_handle(section));
        if !is_handle && c_type != "int" && c_type != "MPI_Offset" {
            continue;
        }
        for constant in &section.constants {
            let name = &constant.name;
            let Some(value) = constant.value(Abi::Mpich) else {
                continue;
            };
            let value = match value as i32 {
                _ if name.starts_with("MPI_T_") || name.starts_with("MPI_F_") => continue,
                // Fortran's strings have no terminator.
                value if name.starts_with("MPI_MAX_") => value - 1,
                // The ABI gives Fortran's predefined keys the even numbers.
                value if section.title == "Attribute keys" => value + value % 2,
                value => value,
            };
            if is_handle && style != Style::Integers {
                emit!(
                    text,
                    "type({c_type}), parameter :: {name} = {c_type}({value})"
                );
            } else {
                let kind = if c_type == "MPI_Offset" { "(8)" } else { "" };
                emit!(
                    text,
                    "      INTEGER{kind} {name}\n      PARAMETER ({name}={value})"
                );
            }
        }
    }
    text
}

fn write_interfaces(text: &mut String, function: &Function, styles: &[Style]) {
    for prefix in ["", "P"] {
        for &style in styles {
            let generic = format!("{prefix}{}", function.name);
            match style {
                Style::Integers => emit!(text, "interface"),
                Style::F08Large if !has_large_integer(function) => {
                    emit!(text, "interface {generic}_c")
                }
                _ => emit!(text, "interface {generic}"),
            }
            let has_descriptors = style != Style::Integers && has_buffers(function);
            let suffix = if has_descriptors { "ts" } else { "" };
            let name = format!("{prefix}{}{suffix}", style.name(function));
            write_procedure(text, function, &name, style);
            emit!(text, "end interface");
            // A large-count variant with a row of its own also answers to the ordinary name.
            if let (Style::F08, Some(ordinary)) = (style, generic.strip_suffix("_c")) {
                emit!(
                    text,
                    "interface {ordinary}\n  procedure {name}\nend interface"
                );
            }
        }
    }
}

/// The standard's keyword. The table avoids `index`, which C libraries declare.
fn keyword(parameter: &Parameter) -> &str {
    match parameter.name.as_str() {
        "indx" => "index",
        name => name,
    }
}

fn write_procedure(text: &mut String, function: &Function, name: &str, style: Style) {
    let parameters: Vec<_> = function
        .parameters()
        .filter(|each| !is_omitted(function, each))
        .collect();
    let mut names: Vec<_> = parameters.iter().map(|each| keyword(each)).collect();
    if has_error_argument(function) {
        names.push("ierror");
    }
    let word = if function.returns.is_some() {
        "function"
    } else {
        "subroutine"
    };
    emit!(text, "{word} {name}({})\n  import", names.join(", "));
    for parameter in parameters {
        emit!(text, "{}", declaration(function, parameter, style));
    }
    if let Some(result) = function.result_type().map(number_type) {
        emit!(text, "  {result} :: {name}");
    } else if has_error_argument(function) {
        let optional = if style == Style::Integers {
            ""
        } else {
            ", optional"
        };
        emit!(text, "  integer{optional} :: ierror");
    }
    emit!(text, "end {word}");
}

fn declaration(function: &Function, parameter: &Parameter, style: Style) -> String {
    let (name, c_type) = (keyword(parameter), parameter.c_type(style.is_large()));
    let f08 = style != Style::Integers;
    let bounds = if parameter.shape == Shape::Scalar {
        ""
    } else {
        "(*)"
    };
    let (fortran_type, bounds) = match parameter.kind.as_str() {
        _ if is_buffer(parameter) => {
            // Without `target`, gfortran assumes that the callee forgets the address.
            return match (f08, keeps_buffers(function)) {
                (true, true) => format!("  type(*), asynchronous, target :: {name}(..)"),
                (true, false) => format!("  type(*) :: {name}(..)"),
                (false, true) => unchecked(name, ", target"),
                (false, false) => unchecked(name, ""),
            };
        }
        "pointer" | "pointer_out" => return unchecked(name, ""),
        "attribute" if function.name == "MPI_Grequest_start" => {
            return format!("  {ADDRESS}, target :: {name}");
        }
        _ if is_small_address(function, parameter, style) => ("integer", bounds),
        kind if kind.ends_with("_fn") => ("external", ""),
        "flag" => ("logical", bounds),
        "string" | "text_out" => ("character(len=*)", ""),
        "strings" => ("character(len=*)", "(*)"),
        "string_lists" => ("character(len=*)", "(count, *)"),
        "attribute" | "attribute_out" if !has_small_attributes(function) => (ADDRESS, ""),
        "f08_status" | "const_f08_status" => ("type(MPI_Status)", ""),
        "status" | "const_status" if f08 => ("type(MPI_Status)", ""),
        "statuses" if f08 => ("type(MPI_Status)", "(*)"),
        "status" | "const_status" | "fortran_status" | "const_fortran_status" => {
            ("integer", "(MPI_STATUS_SIZE)")
        }
        "statuses" => ("integer", "(MPI_STATUS_SIZE, *)"),
        "weights" | "weights_out" | "errcodes" => ("integer", "(*)"),
        "rank_ranges" => ("integer", "(3, *)"),
        _ if f08 && parameter.is_handle() => return format!("  type({c_type}) :: {name}{bounds}"),
        _ => (number_type(c_type), bounds),
    };
    format!("  {fortran_type} :: {name}{bounds}")
}

fn unchecked(name: &str, attributes: &str) -> String {
    format!("  !GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n  type(*){attributes} :: {name}(*)")
}

fn number_type(c_type: &str) -> &'static str {
    match c_type {
        "double" => "double precision",
        "MPI_Aint" => ADDRESS,
        "MPI_Count" => "integer(MPI_COUNT_KIND)",
        "MPI_Offset" => "integer(MPI_OFFSET_KIND)",
        _ => "integer",
    }
}
