//! The Rust bindings, which `capi` includes.
//!
//! Each function gets one *binding*, which takes its parameters as machine words, converts them
//! and calls the implementation, one *body*, which hands the binding's failure to the error handler,
//! and for each ABI and variant an *entry point* with the true C signature, which only widens its
//! parameters. Only hot bodies are inlined into their entry points; the others are compiled once.
//!
//! A function that the profile counts has its work in a *plain* form. While a report is being made,
//! the *profiled* form calls that between the start and the end of the count.

use heck::ToUpperCamelCase;

use crate::exports::entry_point;
use crate::functions::{Form, Function, Implementation};
use crate::kinds::{Argument, Mode, Parameter, Shape};
use crate::{Abi, Table, objects, profile};

/// Every constant that all ABIs have, and the lists that the bindings search.
pub fn constants(table: &Table) -> String {
    let mut text = String::new();
    for section in &table.sections {
        let mut distinct = Vec::new();
        for constant in &section.constants {
            let mut values = Abi::LIBRARIES.map(|abi| constant.value(abi));
            // The standard ABI has no extensions, and no `int` equals this.
            if constant.name.starts_with("MPIX_") {
                values[Abi::Standard as usize].get_or_insert(i64::MAX);
            }
            let [Some(mpich), Some(standard), Some(open_mpi)] = values else {
                continue;
            };
            let name = constant.name.replace("MPI_2", "TWO_");
            let name = name.trim_start_matches("MPI_").to_owned();
            emit!(
                text,
                "pub const {name}: Constant = Constant::new(\"{}\", [{mpich}, {standard}, {open_mpi}]);",
                constant.name
            );
            if distinct.iter().all(|(_, earlier)| *earlier != values) {
                distinct.push((name, values));
            }
        }
        let list = match section.c_type.as_str() {
            "MPI_Datatype" => "DATATYPE_HANDLES",
            "MPI_Op" => "OP_HANDLES",
            _ if section.title == "Error classes" => "ERROR_CLASSES",
            _ => continue,
        };
        let names: Vec<_> = distinct.into_iter().map(|(name, _)| name).collect();
        emit!(
            text,
            "pub const {list}: &[Constant] = &[{}];",
            names.join(", ")
        );
    }
    let objects = join(objects::all(table), |object| {
        let handle_type = object.c_type.trim_start_matches("MPI_");
        format!("(HandleType::{handle_type}, {})", object.number)
    });
    emit!(
        text,
        "pub const OPEN_MPI_OBJECTS: &[(HandleType, u8)] = &[{objects}];"
    );
    text
}

/// The bindings and entry points of every function.
pub fn bindings(table: &Table) -> String {
    let mut text = String::new();
    for function in table.functions() {
        if let Some(implementation) = &function.implementation {
            write_binding(&mut text, function, implementation);
        }
        write_body(&mut text, function);
        if let Some(kind) = profile::kind(function) {
            write_profiled(&mut text, function, kind);
        }
        for abi in Abi::ALL {
            for (name, large) in function.variants_in(abi) {
                write_entry_point(&mut text, function, &name, abi, large);
            }
        }
    }
    text
}

fn write_entry_point(text: &mut String, function: &Function, name: &str, abi: Abi, large: bool) {
    let list = join(function.parameters(), |each| {
        let rust_type = if each.is_indirect() {
            "Word"
        } else {
            rust_type(each, abi, large)
        };
        format!("{}: {rust_type}", each.name)
    });
    let returns = function
        .returns
        .as_ref()
        .map_or("i32", |value| rust_type(value, abi, large));
    let is_address =
        |each: &Parameter| abi == Abi::OpenMpi && each.is_handle() && !each.is_indirect();
    let words = join(function.parameters(), |each| match is_address(each) {
        true => format!("number_of({})", each.name),
        false => format!("{} as Word", each.name),
    });
    let call = format!("Call {{ abi: Abi::{abi:?}, large: {large} }}");
    let mut result = format!("{}_body({call}, {words})", function.name.to_lowercase());
    if let Some(handle) = function.returns.as_ref().filter(|value| is_address(value)) {
        result = format!(
            "handle_of(HandleType::{}, {result})",
            handle.kind.to_upper_camel_case()
        );
    }
    let (entry, signature) = (entry_point(abi, name), format!("({list}) -> {returns}"));
    emit!(text, "#[unsafe(no_mangle)]");
    emit!(text, "unsafe extern \"C-unwind\" fn {entry}{signature} {{");
    let mut work = format!("    {result} as {returns}");
    if function.hot && profile::kind(function).is_some() {
        work = with_diversion(&work, function, &signature, (&call, &words));
    }
    emit!(text, "{work}\n}}");
}

/// The inside of a function that does `work`, through the profiled form if need be. Each choice is
/// a function of its own, so that it takes only a jump and no saving of registers.
fn with_diversion(
    work: &str,
    function: &Function,
    signature: &str,
    (call, words): (&str, &str),
) -> String {
    let mut names = join(function.parameters(), |each| each.name.clone());
    if signature.starts_with("(call:") {
        names.insert_str(0, "call, ");
    }
    const ARGUMENT_REGISTERS: usize = 6;
    let (binding, called) = (function.name.to_lowercase(), called(function, call));
    let status = match profile::needs_status(function) {
        true => "status",
        false => "_",
    };
    // With arguments on the stack, the compiler turns only one of two calls into a jump.
    let choice = match function.parameters().count() > ARGUMENT_REGISTERS {
        true => format!("(if profile::enter({called}) {{ diverted }} else {{ plain }})({names})"),
        false => {
            format!("if profile::enter({called}) {{ diverted({names}) }} else {{ plain({names}) }}")
        }
    };
    format!(
        "    #[inline(never)]
    unsafe fn plain{signature} {{\n{work}\n    }}
    #[inline(never)]
    unsafe fn profiled{signature} {{
        {binding}_profiled(|{status}| plain({names}), {call}, {words})
    }}
    #[inline(never)]
    unsafe fn diverted{signature} {{
        if profile::is_counted({called}) {{ profiled({names}) }} else {{ plain({names}) }}
    }}
    {choice}"
    )
}

/// The name of the variant that `call` is of.
fn called(function: &Function, call: &str) -> String {
    let name = &function.name;
    match function.variants().len() {
        1 => format!("&\"{name}\""),
        _ => format!("if ({call}).large {{ &\"{name}_c\" }} else {{ &\"{name}\" }}"),
    }
}

/// Counts a call of `run`, which takes the address of a status if the profile needs one.
fn write_profiled(text: &mut String, function: &Function, kind: &str) {
    let (binding, called) = (function.name.to_lowercase(), called(function, "call"));
    let signature = signature(function, "i32").replacen('(', "(run: impl FnOnce(Word) -> i32, ", 1);
    emit!(
        text,
        "#[inline(always)]\nunsafe fn {binding}_profiled{signature} {{"
    );
    emit!(
        text,
        "    static DEPTHS: [[profile::Depth; 2]; {}] =",
        Abi::ALL.len()
    );
    emit!(
        text,
        "        [const {{ [const {{ profile::Depth::new() }}; _] }}; _];"
    );
    emit!(text, "    abort_on_panic(#[inline(always)] move || {{");
    write_arguments(text, function);
    let mut status = "0";
    if profile::needs_status(function) {
        emit!(
            text,
            "    let (mut room, mut status) = (profile::StatusRoom::default(), status);"
        );
        emit!(
            text,
            "    status.word = profile::status_or(status, &mut room);"
        );
        status = "status.word";
    }
    emit!(
        text,
        "    let subject = {};",
        profile::subject(function, kind)
    );
    emit!(
        text,
        "    let depth = &DEPTHS[call.abi as usize][usize::from(call.large)];"
    );
    emit!(
        text,
        "    let mut profiled = profile::Profiled::from_stack({called}, subject, depth);"
    );
    emit!(text, "    let code = run({status});");
    emit!(
        text,
        "    if let (0, Some(profiled)) = (code, &mut profiled) {{"
    );
    emit!(text, "        let bytes = {};", profile::bytes(function));
    let (now, later) = match profile::is_persistent(function) {
        true => ("0", "bytes"),
        false => ("bytes", "0"),
    };
    emit!(text, "        profiled.outcome.bytes = {now};");
    if let Some(Parameter { name, .. }) = profile::new_request(function) {
        emit!(
            text,
            "        profile::note_request({name}, subject, {later});"
        );
    }
    if let Some(Parameter { name, .. }) = profile::found(function) {
        emit!(
            text,
            "        profiled.outcome.in_vain = profile::is_zero({name});"
        );
    }
    emit!(text, "    }}\n    code\n    }})\n}}");
}

fn write_body(text: &mut String, function: &Function) {
    let binding = function.name.to_lowercase();
    let is_profiled = profile::kind(function).is_some();
    let inline = match function.hot || is_profiled {
        true => "always",
        false => "never",
    };
    let signature = signature(function, "i32");
    emit!(text, "#[inline({inline})]");
    emit!(text, "unsafe fn {binding}_body{signature} {{");
    let words = join(function.parameters(), |each| each.name.clone());
    let mut work = String::new();
    write_work(&mut work, function, &words);
    if is_profiled && !function.hot {
        work = with_diversion(&work, function, &signature, ("call", &words));
    }
    emit!(text, "{work}\n}}");
}

/// Calls the binding, and hands its failure to the error handler.
fn write_work(text: &mut String, function: &Function, words: &str) {
    let binding = function.name.to_lowercase();
    emit!(text, "    abort_on_panic(#[inline(always)] move || {{");
    emit!(text, "    let called = {};", called(function, "call"));
    if profile::kind(function).is_none() {
        emit!(text, "    raw::enter(called);");
    }

    let owner = error_owner(function);
    match (&function.implementation, &function.returns) {
        (None, None) => emit!(text, "    unsupported(call.abi, called, {owner})"),
        // The error code would pass for an answer.
        (None, Some(_)) => emit!(text, "    unsupported(call.abi, called, {owner}); 0"),
        (Some(_), Some(_)) => emit!(text, "    {binding}(call, {words})"),
        (Some(_), None) => {
            emit!(
                text,
                "    let Err(failure) = {binding}(call, {words}) else {{ return 0 }};"
            );
            emit!(
                text,
                "    let failure = blame(failure, &[{}]);",
                suspects(function)
            );
            emit!(text, "    let owner = {owner};");
            for new in new_handles(function) {
                let (kind, name) = (new.kind.to_upper_camel_case(), &new.name);
                let wide = is_wide(new);
                emit!(text, "    set_null::<kinds::{kind}>(call, {name}, {wide});");
            }
            emit!(text, "    raise(call.abi, called, owner, failure)");
        }
    }
    emit!(text, "    }})");
}

/// That of a binding or a body. It returns `outcome`, unless the function has a result of its own.
fn signature(function: &Function, outcome: &str) -> String {
    let list = join(function.parameters(), |each| format!("{}: Word", each.name));
    let returns = match &function.returns {
        Some(value) if value.kind == "seconds" => "f64",
        Some(_) => "Word",
        None => outcome,
    };
    format!("(call: Call, {list}) -> {returns}")
}

/// The parameters through which the function hands out new objects.
fn new_handles(function: &Function) -> impl Iterator<Item = &Parameter> {
    function.parameters().filter(|each| {
        let is_new =
            each.mode == Mode::Out || each.mode == Mode::InOut && each.name.starts_with("new");
        is_new && each.shape == Shape::Scalar && (each.is_handle() || each.kind == "keyval")
    })
}

fn write_binding(text: &mut String, function: &Function, implementation: &Implementation) {
    let binding = function.name.to_lowercase();
    let signature = signature(function, "Result<()>");
    emit!(text, "#[inline(always)]\nunsafe fn {binding}{signature} {{");
    if function.refused {
        return emit!(text, "    {}(call)\n}}", implementation.path);
    }
    write_arguments(text, function);

    let mut or_fail = "?";
    if let Some(path) = &function.decline {
        let first = variable(&function.arguments[0]);
        emit!(text, "    let decline = |error| {path}({first}, error);");
        or_fail = ".map_err(decline)?";
    }

    let (outputs, mut inputs): (Vec<_>, Vec<_>) = function
        .arguments
        .iter()
        .partition(|argument| argument.parameters[0].mode == Mode::Out);
    // An invalid communicator is the likeliest cause of other arguments' errors: report it first.
    let mut in_order = inputs.clone();
    in_order.sort_by_key(|argument| argument.kind != "comm");
    for argument in in_order {
        let (name, value) = (variable(argument), conversion(argument, or_fail));
        emit!(text, "    let {name} = {value};");
    }
    for name in outputs.iter().copied().map(variable) {
        emit!(text, "    {name}.require_address(){or_fail};");
    }

    inputs.retain(|argument| !is_length(function, variable(argument)));
    let mut passed: Vec<_> = inputs.iter().copied().map(passed_value).collect();
    if let Some(form) = function.form {
        if form == Form::Persistent {
            // The hints were validated, and none applies.
            passed.pop();
        }
        passed.insert(0, format!("Form::{form:?}"));
    }
    if function.wants_call {
        passed.insert(0, "call".to_owned());
    }
    let question = if implementation.fallible { "?" } else { "" };
    let invocation = match &implementation.path {
        call if call.ends_with(')') => format!("{call}{question}"),
        path => format!("{path}({}){question}", passed.join(", ")),
    };
    if function.returns.is_some() {
        return emit!(text, "    {invocation}\n}}");
    }

    let results = match join(&outputs, |argument| format!("{}_value", variable(argument))) {
        _ if function.form == Some(Form::Blocking) => "_".to_owned(),
        results => format!("({results})"),
    };
    emit!(text, "    let {results} = {invocation};");
    for argument in outputs {
        let (name, kind) = (variable(argument), kind_type(argument));
        emit!(text, "    Slot::<{kind}>::new({name}).set({name}_value)?;");
    }
    emit!(text, "    Ok(())\n}}");
}

/// Turns each parameter's word into an `Arg`.
fn write_arguments(text: &mut String, function: &Function) {
    for each in function.parameters() {
        let (name, wide) = (&each.name, is_wide(each));
        emit!(
            text,
            "    let {name} = Arg::new(call, \"{name}\", {name}, {wide});"
        );
    }
}

/// The expression that turns an argument's `Arg`s into what the implementation takes.
fn conversion(argument: &Argument, or_fail: &str) -> String {
    let kind = kind_type(argument);
    let [parameter] = &argument.parameters[..] else {
        return format!(
            "{kind}::read({}){or_fail}",
            join(&argument.parameters, |each| each.name.clone())
        );
    };
    let name = &parameter.name;
    match (&parameter.shape, parameter.mode) {
        (_, Mode::Opaque) => name.clone(),
        _ if is_unconverted(&parameter.kind) => name.clone(),
        (Shape::Scalar, Mode::In) => format!("<{kind} as Input>::read({name}){or_fail}"),
        (Shape::Scalar, _) => format!("Slot::<{kind}>::new({name})"),
        (Shape::Array, _) => format!("Array::<{kind}>::new({name})"),
        (Shape::ArrayOf(length), _) => {
            format!("Array::<{kind}>::new({name}).read({length}){or_fail}")
        }
    }
}

/// Whether the kind is an address that only the implementation can judge, and so is always opaque.
fn is_unconverted(kind: &str) -> bool {
    const DATA: &str = "buffer const_buffer attribute argc argv strings rank_ranges";
    kind.ends_with("_fn") || DATA.split(' ').any(|each| each == kind)
}

/// Values that own memory are lent, as `raw` takes them.
fn passed_value(argument: &Argument) -> String {
    let first = &argument.parameters[0];
    let owns_memory = ["info", "string", "outgoing", "incoming"].contains(&argument.kind.as_str());
    let lent = owns_memory && first.mode == Mode::In && first.shape == Shape::Scalar;
    format!("{}{}", if lent { "&" } else { "" }, variable(argument))
}

/// For each class of error that points at a kind of parameter, the function's parameters of it.
fn suspects(function: &Function) -> String {
    const KINDS: [(&str, &[&str]); 14] = [
        ("Rank", &["rank", "dest", "source"]),
        ("Root", &["root"]),
        ("Tag", &["tag", "recv_tag"]),
        ("Count", &["count"]),
        ("Type", &["datatype"]),
        ("Op", &["op"]),
        ("Comm", &["comm"]),
        ("Topology", &["comm"]),
        ("Group", &["group"]),
        ("Request", &["request"]),
        ("Keyval", &["keyval"]),
        ("Amode", &["access_mode"]),
        ("Assert", &["assertion"]),
        ("RmaFlavor", &["win"]),
    ];
    const NAMES: [(&str, &str); 7] = [
        ("Dims", "dims"),
        ("InfoKey", "key"),
        ("InfoNokey", "key"),
        ("InfoValue", "value"),
        ("Disp", "target_disp"),
        ("RmaRange", "target_disp"),
        ("UnsupportedDatarep", "datarep"),
    ];
    let suspects = |class: &str, is_suspect: &dyn Fn(&Parameter) -> bool| {
        let inputs = function.parameters().filter(|each| each.mode != Mode::Out);
        let names: Vec<_> = (inputs.filter(|each| is_suspect(each)))
            .map(|each| format!("'{}'", each.name))
            .collect();
        (!names.is_empty()).then(|| format!("(raw::Class::{class}, \"{}\")", names.join(" or ")))
    };
    let by_kind = KINDS.map(|(class, kinds)| suspects(class, &|each| kinds.contains(&&*each.kind)));
    let by_name = NAMES.map(|(class, name)| suspects(class, &|each| each.name == name));
    let by_row = suspects("Arg", &|each| function.blamed.contains(&each.name));
    let all = by_kind.into_iter().chain(by_name).chain([by_row]);
    join(all.flatten(), |pair| pair)
}

/// The object whose error handler a failed call invokes.
fn error_owner(function: &Function) -> String {
    if function.name.starts_with("MPI_T_") {
        return "Owner::Tool".to_owned();
    }
    if ["MPI_File_open", "MPI_File_delete", "MPI_Register_datarep"]
        .contains(&function.name.as_str())
    {
        return "Owner::Files".to_owned();
    }
    let owner = ["win", "file", "comm", "session", "errhandler"]
        .into_iter()
        .find_map(|kind| {
            let mut candidates = function.parameters().filter(|each| each.kind == kind);
            candidates.find(|each| each.mode != Mode::Out)
        });
    match owner {
        Some(owner) if !(owner.kind == "errhandler" && owner.is_indirect()) => {
            let (kind, name) = (owner.kind.to_upper_camel_case(), &owner.name);
            match owner.mode {
                Mode::InOut => format!("Owner::{kind}(peek(call, {name}, {}))", is_wide(owner)),
                _ => format!("Owner::{kind}({name} as Word)"),
            }
        }
        _ => "Owner::Nobody".to_owned(),
    }
}

/// The Rust type that has the ABI of one value of `parameter`.
fn rust_type(parameter: &Parameter, abi: Abi, large: bool) -> &'static str {
    match parameter.c_type(large) {
        "double" => "f64",
        "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => "i32",
        _ if abi.has_integer_handles() && parameter.is_handle() && parameter.kind != "file" => {
            "u32"
        }
        _ => "Word",
    }
}

/// An expression that tells whether the values of `parameter` take eight bytes rather than four.
fn is_wide(parameter: &Parameter) -> &'static str {
    let wide = |abi, large| rust_type(parameter, abi, large) == "Word";
    if wide(Abi::Mpich, false) {
        "true"
    } else if wide(Abi::Mpich, true) {
        "call.large"
    } else if wide(Abi::Standard, false) {
        "!call.abi.has_integer_handles()"
    } else {
        "false"
    }
}

fn is_length(function: &Function, name: &str) -> bool {
    function
        .parameters()
        .any(|each| matches!(&each.shape, Shape::ArrayOf(length) if length == name))
}

/// The name by which a row's call knows the converted argument.
fn variable(argument: &Argument) -> &str {
    match argument.kind.as_str() {
        "target" => "target",
        _ => &argument.parameters[0].name,
    }
}

fn kind_type(argument: &Argument) -> String {
    format!("kinds::{}", argument.kind.to_upper_camel_case())
}

fn join<T>(items: impl IntoIterator<Item = T>, format: impl Fn(T) -> String) -> String {
    items.into_iter().map(format).collect::<Vec<_>>().join(", ")
}
