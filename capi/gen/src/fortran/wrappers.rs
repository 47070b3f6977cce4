//! The C functions that Fortran calls. Their helpers are in `fortran/convert.h`.

use super::{Style, f08_styles, functions, has_error_argument, has_small_attributes, is_omitted};
use crate::Table;
use crate::functions::Function;
use crate::kinds::{Mode, Parameter, Shape};

/// The C source of the wrappers.
pub fn wrappers(table: &Table) -> String {
    let mut text = String::from("#include \"convert.h\"\n");
    for function in functions(table) {
        for &style in [Style::Integers].iter().chain(f08_styles(function)) {
            write_wrapper(&mut text, function, style, &style.name(function));
        }
        // The standard gives the `TYPE(C_PTR)` form of these a linker name of its own.
        if function.parameters().any(|each| each.name == "baseptr") {
            let name = format!("{}_cptr", function.name);
            write_wrapper(&mut text, function, Style::Integers, &name);
        }
    }
    text
}

/// The pieces of one wrapper.
#[derive(Default)]
struct Wrapper {
    parameters: Vec<String>,
    /// The lengths of strings, which Fortran passes after everything else.
    lengths: Vec<String>,
    before: String,
    arguments: Vec<String>,
    after: String,
}

fn write_wrapper(text: &mut String, function: &Function, style: Style, name: &str) {
    let mut wrapper = Wrapper::default();
    for parameter in function.parameters() {
        let argument = match is_omitted(function, parameter) {
            true => "0".to_owned(),
            false => wrapper.convert(function, parameter, style),
        };
        wrapper.arguments.push(argument);
    }
    let Wrapper {
        mut parameters,
        lengths,
        before,
        arguments,
        after,
    } = wrapper;
    let suffix = if style.is_large() { "_c" } else { "" };
    let call = format!("P{}{suffix}({})", function.name, arguments.join(", "));
    let (returns, call) = match &function.returns {
        Some(value) => (value.c_type(false), format!("return {call}")),
        None if has_error_argument(function) => {
            parameters.push("MPI_Fint *ierror".to_owned());
            ("void", format!("if (report({call}, ierror)) return"))
        }
        None => ("void", call),
    };
    parameters.extend(lengths);
    let name = name.to_lowercase();
    emit!(text, "\n{returns} p{name}_({})", parameters.join(", "));
    emit!(
        text,
        "{{\n{before}    {call};\n{after}}}\nPROFILED({name}_);"
    );
}

impl Wrapper {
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
            "buffer" | "const_buffer" | "status" | "const_status" | "statuses" | "weights"
            | "weights_out" | "errcodes" => ("void", format!("c_address({name})")),
            // Outside `mpi_f08` this argument is a placeholder, which may be too small for an address.
            "pointer_out" if name == "buffer_addr" && style == Style::Integers => {
                ("void", "&(void *){0}".to_owned())
            }
            "attribute" if name == "extra_state" => {
                let callbacks = function
                    .parameters()
                    .filter(|each| each.kind.ends_with("_fn"));
                let names: Vec<_> = callbacks.map(|each| each.name.as_str()).collect();
                let state = format!("(struct callbacks){{*{name}, {{{}}}}}", names.join(", "));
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
            "conversion_fn" => (
                "void",
                format!("{name} == mpi_conversion_fn_null_ ? 0 : call_{name}"),
            ),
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
        self.parameters.push(format!("{pointee} *{name}"));
        argument
    }

    fn convert_text(&mut self, parameter: &Parameter) -> String {
        let name = &parameter.name;
        let text = format!("{name}, {name}_length");
        match parameter.kind.as_str() {
            "string" => emit!(
                self.before,
                "    OWNED_STRING {name}_in_c = c_string({text});"
            ),
            "strings" if name == "argv" => emit!(
                self.before,
                "    OWNED_LIST {name}_in_c = c_arguments({text}, 1);"
            ),
            "strings" => emit!(
                self.before,
                "    OWNED_LIST {name}_in_c = c_strings({text}, 1, *count);"
            ),
            "string_lists" => emit!(
                self.before,
                "    OWNED_LISTS {name}_in_c = c_argument_lists({text}, *count);"
            ),
            _ => {
                emit!(
                    self.before,
                    "    char {name}_in_c[LONGEST_TEXT]; {name}_in_c[0] = UNWRITTEN;"
                );
                emit!(self.after, "    fortran_string({text}, {name}_in_c);");
            }
        }
        format!("{name}_in_c")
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
        if parameter.kind == "index" {
            let count = if parameter.shape == Shape::Scalar {
                "1"
            } else {
                "*outcount"
            };
            emit!(self.after, "    count_from_one({name}, {count});");
        } else if name == "buflen" || name == "pset_len" {
            emit!(self.before, "    if (*{name} > 0) ++*{name};");
            emit!(self.after, "    if (*{name} > 0) --*{name};");
        }
    }
}
