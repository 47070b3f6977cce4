//! The methods that only pass their arguments on to a C function.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use heck::ToUpperCamelCase;

use crate::Table;
use crate::functions::Function;
use crate::kinds::{Mode, Parameter, Shape};

/// The C definitions of the methods that were asked for.
pub struct Methods<'a> {
    table: &'a Table,
    definitions: BTreeMap<String, String>,
}

/// One method of `table/cxx.txt`.
struct Method<'a> {
    function: &'a Function,
    /// The kind of its object, unless it is static.
    kind: Option<&'a str>,
    omits_optional: bool,
    returned_class: Option<&'a str>,
}

impl<'a> Methods<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self {
            table,
            definitions: BTreeMap::new(),
        }
    }

    /// The name of the C function for the method `word` of objects of `kind`.
    pub fn name(&mut self, kind: Option<&str>, word: &str) -> Result<String> {
        if word.starts_with(char::is_lowercase) {
            return Ok(word.to_owned());
        }
        let (stem, returned_class) = word.split_once('>').unzip();
        let stem = stem.unwrap_or(word);
        let c_name = format!("MPI_{}", stem.trim_end_matches('-'));
        let function = self.table.functions().find(|it| it.name == c_name);
        let method = Method {
            function: function.with_context(|| format!("cxx.txt: there is no {c_name}"))?,
            kind,
            omits_optional: stem.ends_with('-'),
            returned_class,
        };
        let name = word.replace('-', "_short").replace('>', "_to_");
        let name = format!("{}_{name}", kind.unwrap_or("static"));
        self.definitions.insert(name.clone(), method.define(&name)?);
        Ok(name)
    }

    pub fn definitions(self) -> String {
        self.definitions.into_values().collect()
    }
}

impl Method<'_> {
    fn define(&self, name: &str) -> Result<String> {
        let parameters: Vec<_> = self.function.parameters().collect();
        let own = (parameters.iter())
            .position(|each| Some(member(each)) == self.kind && !is_output(each));
        ensure!(
            own.is_some() == self.kind.is_some(),
            "cxx.txt: {name} takes no object of its class"
        );
        let outputs: Vec<_> = parameters.iter().filter(|each| is_output(each)).collect();
        let returned = match outputs[..] {
            [only] => Some(*only),
            _ => None,
        };

        let (mut declared, mut passed) = (Vec::new(), Vec::new());
        for (index, each) in parameters.iter().enumerate() {
            if own == Some(index) {
                declared.insert(0, format!("{} *self", object_type(each)));
                passed.push(unwrapped(each, "self"));
            } else if returned.is_some_and(|it| it.name == each.name) {
                passed.push(match each.is_handle() {
                    true => unwrapped(each, "output"),
                    false => "&output".to_owned(),
                });
            } else if let Some(default) = default(each).filter(|_| self.omits_optional) {
                passed.push(default.to_owned());
            } else if each.is_handle() || member(each) == "status" {
                declared.push(format!("{} *{}", object_type(each), each.name));
                passed.push(unwrapped(each, &each.name));
            } else {
                declared.push(match each.kind == "flag" {
                    true => format!("bool {}", each.name),
                    false => each.declaration(false),
                });
                passed.push(each.name.clone());
            }
        }

        let list = declared.join(", ");
        let call = format!("{}({})", self.function.name, passed.join(", "));
        Ok(match (returned, self.function.result_type()) {
            (None, None) => format!("void {name}({list}) {{ CHECKED({call}); }}\n"),
            (None, Some(c_type)) => format!("{c_type} {name}({list}) {{ return {call}; }}\n"),
            (Some(value), _) if value.is_handle() => {
                let usual = value.kind.to_upper_camel_case();
                let class = self.returned_class.unwrap_or(&usual);
                declared.insert(0, "Result result".to_owned());
                format!(
                    "RETURNS_OBJECT({name})({}) {{ Object *output = place(result, VPTR_{class}); \
                     CHECKED({call}); return output; }}\n",
                    declared.join(", ")
                )
            }
            (Some(value), _) => {
                let c_type = value.c_type(false);
                let returns = if value.kind == "flag" { "bool" } else { c_type };
                format!(
                    "{returns} {name}({list}) {{ {c_type} output = 0; CHECKED({call}); return output; }}\n"
                )
            }
        })
    }
}

/// Whether the call only writes the parameter. Some rows say `inout` to write it themselves.
fn is_output(parameter: &Parameter) -> bool {
    let only_written = parameter.kind == "flag" || parameter.name.starts_with("new");
    parameter.shape == Shape::Scalar
        && (parameter.mode == Mode::Out || parameter.mode == Mode::InOut && only_written)
}

/// The member of `Object` or `Status` that holds the parameter, if it is a handle or a status.
fn member(parameter: &Parameter) -> &str {
    parameter.kind.trim_start_matches("const_")
}

fn object_type(parameter: &Parameter) -> &'static str {
    if parameter.is_handle() {
        "Object"
    } else {
        "Status"
    }
}

/// What C takes for the parameter, from the pointer `object`.
fn unwrapped(parameter: &Parameter, object: &str) -> String {
    let by_value = parameter.is_handle() && !parameter.is_indirect();
    let operator = if by_value { "" } else { "&" };
    format!("{operator}{object}->{}", member(parameter))
}

/// What stands for the parameter where a method leaves it out.
fn default(parameter: &Parameter) -> Option<&'static str> {
    match parameter.kind.as_str() {
        "status" => Some("MPI_STATUS_IGNORE"),
        "errcodes" => Some("MPI_ERRCODES_IGNORE"),
        "argc" | "argv" => Some("NULL"),
        _ => None,
    }
}
