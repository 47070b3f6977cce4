//! The C functions that Fortran calls. Their helpers are in `fortran/convert.h` and `sections.h`.

use std::collections::HashMap;

use super::buffers::{Passing, is_buffer, owner};
use super::{Style, has_error_argument, has_small_attributes, is_omitted, is_small_address};
use crate::functions::Function;
use crate::kinds::{Mode, Parameter, Shape};

/// Stands for the C function in a wrapper's call, until the wrapper is written.
const CALLEE: &str = "CALLEE";

/// The pieces of one wrapper.
#[derive(Default, PartialEq)]
pub struct Wrapper {
    returns: String,
    parameters: Vec<String>,
    /// The lengths of strings, which Fortran passes after everything else.
    lengths: Vec<String>,
    before: String,
    /// The C function, without its profiling prefix.
    callee: String,
    call: String,
    /// What follows the call even if it fails.
    regardless: String,
    after: String,
    /// What C is given instead of the count and datatype of an array section.
    replaced: HashMap<String, String>,
    has_stages: bool,
}

impl Wrapper {
    pub fn new(function: &Function, style: Style, has_descriptors: bool) -> Self {
        let (mut wrapper, mut arguments) = (Self::default(), Vec::new());
        for parameter in function.parameters() {
            let argument = if is_omitted(function, parameter) {
                "0".to_owned()
            } else if has_descriptors && is_buffer(parameter) {
                wrapper.convert_descriptor(function, parameter)
            } else {
                wrapper.convert(function, parameter, style)
            };
            arguments.push(wrapper.replaced.remove(&parameter.name).unwrap_or(argument));
        }
        if wrapper.has_stages && function.parameters().any(|each| each.kind == "request") {
            emit!(
                wrapper.after,
                "    if (stages) report(MPIR_Fortran_unstage(&stages, request), ierror);"
            );
        }
        let suffix = if style.is_large() { "_c" } else { "" };
        wrapper.callee = format!("{}{suffix}", function.name);
        let call = match (function.name.as_str(), arguments.join(", ")) {
            ("MPI_Op_create", list) if style != Style::Integers => {
                format!("create_f08_op{suffix}({CALLEE}, {list})")
            }
            (_, list) => format!("{CALLEE}({list})"),
        };
        wrapper.returns = function.result_type().unwrap_or("void").to_owned();
        wrapper.call = match function.returns {
            Some(_) => format!("return {call};"),
            None if has_error_argument(function) => {
                wrapper.declare("ierror", "MPI_Fint");
                let regardless = &wrapper.regardless;
                format!(
                    "int outcome = {call};\n{regardless}    if (report(outcome, ierror)) return;"
                )
            }
            None => format!("{call};"),
        };
        wrapper
    }

    /// Defines the procedure `name`. Both it and the C function that it calls get the `prefix`.
    pub fn write(&self, text: &mut String, prefix: &str, name: &str) -> String {
        let parameters = [&self.parameters[..], &self.lengths].concat().join(", ");
        let symbol = format!("{}{name}_", prefix.to_lowercase());
        let call = (self.call).replace(CALLEE, &format!("{prefix}{}", self.callee));
        emit!(text, "\n{} {symbol}({parameters})", self.returns);
        emit!(text, "{{\n{}    {call}\n{}}}", self.before, self.after);
        symbol
    }

    fn declare(&mut self, name: &str, pointee: &str) {
        self.parameters.push(format!("{pointee} *{name}"));
    }

    /// Like [`convert`](Self::convert), for a buffer that may be an array section.
    fn convert_descriptor(&mut self, function: &Function, parameter: &Parameter) -> String {
        let name = &parameter.name;
        self.declare(name, "const struct descriptor");
        let address = c_buffer(function, &format!("{name}->base"));
        let site = format!(
            "&(struct site){{\"{}\", \"{name}\", {}}}",
            function.name,
            owner(function)
        );
        let check = match Passing::of(function, parameter) {
            Passing::Address => return address,
            Passing::Staged => {
                if !std::mem::replace(&mut self.has_stages, true) {
                    emit!(self.before, "    OWNED_STAGES stages = NULL;");
                }
                let is_written = parameter.kind == "buffer";
                return format!(
                    "has_gaps({name}) ? stage({name}, {is_written}, &stages) : {address}"
                );
            }
            Passing::Contiguous(message) => {
                format!("require_contiguous({name}, &(struct message){{{message}}}, {site})")
            }
            Passing::Described {
                partitions,
                count,
                datatype,
            } => {
                let message = format!("{name}_message");
                emit!(
                    self.before,
                    "    OWNED_MESSAGE {message} = {{*{count}, *{datatype}}};"
                );
                for (parameter, field) in [(count, "count"), (datatype, "datatype")] {
                    self.replaced
                        .insert(parameter.to_owned(), format!("{message}.{field}"));
                }
                format!("describe({name}, &{message}, {partitions}, {site})")
            }
        };
        emit!(
            self.before,
            "    if (has_gaps({name}) && report({check}, ierror)) return;"
        );
        address
    }

    /// Like [`convert`](Self::convert), for an address or displacement that is a default integer.
    fn convert_small_address(&mut self, parameter: &Parameter) -> String {
        let name = &parameter.name;
        if parameter.shape != Shape::Scalar {
            emit!(
                self.before,
                "    OWNED_DISPLACEMENTS wide = c_displacements({name}, *count);"
            );
            return "wide".to_owned();
        }
        if !parameter.is_indirect() {
            return format!("*{name}");
        }
        // Few addresses fit, but the differences between their low halves are still right.
        let value = match name.as_str() {
            "address" => "wide",
            _ => "wide == (MPI_Fint)wide ? wide : MPI_UNDEFINED",
        };
        emit!(self.before, "    MPI_Aint wide;");
        emit!(self.after, "    *{name} = {value};");
        "&wide".to_owned()
    }

    /// Declares the Fortran side of `parameter`, and returns the expression to pass to C.
    fn convert(&mut self, function: &Function, parameter: &Parameter, style: Style) -> String {
        let (name, kind) = (&parameter.name, parameter.kind.as_str());
        let c_type = parameter.c_type(style.is_large());
        let attribute = if has_small_attributes(function) {
            "MPI_Fint"
        } else {
            "MPI_Aint"
        };
        let keyval = function.parameters().find(|each| each.kind == "keyval");
        let keyval = keyval.map_or("", |each| &each.name);
        let (pointee, argument) = match kind {
            "string" | "strings" | "string_lists" | "text_out" => {
                self.lengths.push(format!("size_t {name}_length"));
                ("char", self.convert_text(parameter))
            }
            "buffer" | "const_buffer" => ("void", c_buffer(function, name)),
            "status" | "const_status" | "statuses" => ("void", format!("c_statuses({name})")),
            "weights" | "weights_out" | "errcodes" => ("void", format!("c_integers({name})")),
            _ if is_small_address(function, parameter, style) => {
                ("MPI_Fint", self.convert_small_address(parameter))
            }
            // Outside `mpi_f08` this argument is a placeholder, which may be too small for an address.
            "pointer_out" if name == "buffer_addr" && style == Style::Integers => {
                ("void", "&(void *){0}".to_owned())
            }
            "attribute" if name == "extra_state" => {
                let callbacks = function
                    .parameters()
                    .filter(|each| each.kind.ends_with("_fn"));
                let names: Vec<_> = callbacks.map(|each| each.name.as_str()).collect();
                let state = match function.name.as_str() {
                    "MPI_Grequest_start" => format!(".variable = {name}"),
                    _ => format!("*{name}, NULL, {}", has_small_attributes(function)),
                };
                let state = format!("(struct callbacks){{{{{}}}, {state}}}", names.join(", "));
                (attribute, format!("keep_callbacks({state})"))
            }
            "attribute" => (attribute, format!("c_attribute(*{keyval}, *{name})")),
            "attribute_out" => {
                emit!(self.before, "    void *found;");
                emit!(
                    self.after,
                    "    if (*flag) *{name} = fortran_attribute(*{keyval}, found);"
                );
                (attribute, "&found".to_owned())
            }
            "keyval" if !parameter.is_indirect() => (c_type, format!("c_keyval(*{name})")),
            "query_fn" | "free_fn" | "cancel_fn" | "extent_fn" => ("void", format!("call_{kind}")),
            "conversion_fn" => {
                let c = if style.is_large() { "_c" } else { "" };
                (
                    "void",
                    format!("is_no_conversion({name}) ? 0 : call_{name}{c}"),
                )
            }
            _ if kind.ends_with("_copy_fn") => ("void", "call_copy_fn".to_owned()),
            _ if kind.ends_with("_delete_fn") => ("void", "call_delete_fn".to_owned()),
            "file" => ("MPI_Fint", self.convert_file(parameter)),
            _ if c_type.contains(['*', '[']) => ("void", name.clone()),
            _ if parameter.is_indirect() => {
                self.adjust_numbers(parameter);
                (c_type, name.clone())
            }
            _ => (c_type, format!("*{name}")),
        };
        self.declare(name, pointee);
        argument
    }

    fn convert_text(&mut self, parameter: &Parameter) -> String {
        let name = &parameter.name;
        let (text, in_c) = (format!("{name}, {name}_length"), format!("{name}_in_c"));
        let (owned, value) = match parameter.kind.as_str() {
            "string" => ("STRING", format!("c_string({text})")),
            "strings" if name == "argv" => ("LIST", format!("c_arguments({text}, 1)")),
            "strings" => ("LIST", format!("c_strings({text}, 1, *count)")),
            "string_lists" => ("LISTS", format!("c_argument_lists({text}, *count)")),
            _ => {
                emit!(
                    self.before,
                    "    char {in_c}[LONGEST_TEXT]; {in_c}[0] = UNWRITTEN;"
                );
                emit!(self.after, "    fortran_string({text}, {in_c});");
                return in_c;
            }
        };
        emit!(self.before, "    OWNED_{owned} {in_c} = {value};");
        in_c
    }

    fn convert_file(&mut self, parameter: &Parameter) -> String {
        let name = &parameter.name;
        if !parameter.is_indirect() {
            return format!("PMPI_File_f2c(*{name})");
        }
        let initial = match parameter.mode {
            Mode::Out => "MPI_FILE_NULL".to_owned(),
            _ => format!("PMPI_File_f2c(*{name})"),
        };
        emit!(self.before, "    MPI_File {name}_in_c = {initial};");
        emit!(self.after, "    *{name} = PMPI_File_c2f({name}_in_c);");
        format!("&{name}_in_c")
    }

    /// Fortran counts indices from one, and its string lengths include no terminator.
    fn adjust_numbers(&mut self, parameter: &Parameter) {
        let name = &parameter.name;
        if parameter.kind == "index" && parameter.shape == Shape::Scalar {
            // It also names the request that failed.
            emit!(self.before, "    *{name} = MPI_UNDEFINED;");
            emit!(self.regardless, "    count_from_one({name}, 1);");
        } else if parameter.kind == "index" {
            emit!(self.after, "    count_from_one({name}, *outcount);");
        } else if name == "buflen" || name == "pset_len" {
            emit!(self.before, "    if (*{name} > 0) ++*{name};");
            emit!(self.regardless, "    if (*{name} > 0) --*{name};");
        }
    }
}

/// Only the calls that attach a buffer take the time to look for `MPI_BUFFER_AUTOMATIC`.
fn c_buffer(function: &Function, address: &str) -> String {
    match function.name.contains("attach") {
        true => format!("c_attached_buffer({address})"),
        false => format!("c_buffer({address})"),
    }
}
