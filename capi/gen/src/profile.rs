//! Which functions the profile counts, and the expressions that tell it about a call.
//!
//! They use `capi/src/profile.rs`, and have each parameter as an `Arg`.

use heck::ToUpperCamelCase;

use crate::functions::{Form, Function};
use crate::kinds::{Argument, Mode, Parameter, Shape};

/// The functions outside the counted chapters that may take long.
const ALSO_COUNTED: &str = "Finalize Session_finalize Comm_free Comm_disconnect Pack Unpack \
                            Pack_external Unpack_external Type_commit";
/// Parts of the names of the functions that only read or set a value of this process.
const LOCAL: &str = "_get_ Status_ Get_count Get_elements Test_cancelled Op_ Grequest_ _set_name \
                     Win_shared_query Register_datarep";

/// The kind under which the profile counts `function`, if it does.
pub fn kind(function: &Function) -> Option<&'static str> {
    function.implementation.as_ref()?;
    let name = function.name.trim_start_matches("MPI_");
    let is_local = LOCAL.split(' ').any(|part| name.contains(part))
        && !name.starts_with("Request_get_status")
        && name != "File_get_size";
    let makes_comm = (function.parameters()).any(|it| it.kind == "comm" && it.mode != Mode::In);
    match function.chapter {
        _ if is_local || function.returns.is_some() || function.is_foreign => None,
        "point_to_point" | "requests" => Some("PointToPoint"),
        "collectives" if function.form.is_some() => Some("Collective"),
        "windows" => Some("OneSided"),
        "files" => Some("File"),
        "collectives" | "processes" => Some("Other"),
        "communicators" | "topologies" | "fault_tolerance" if makes_comm => Some("Other"),
        _ if name.ends_with("agree") => Some("Collective"),
        _ => (ALSO_COUNTED.split(' ').any(|it| it == name)).then_some("Other"),
    }
}

fn first<'a>(function: &'a Function, kinds: &[&str]) -> Option<&'a Parameter> {
    (function.parameters()).find(|it| kinds.contains(&&*it.kind) && it.mode != Mode::Out)
}

/// The count and the address of the requests that `function` takes.
fn requests(function: &Function) -> Option<String> {
    let request = first(function, &["request"]).filter(|it| it.is_indirect())?;
    Some(match (&request.shape, first(function, &["size"])) {
        (Shape::Array, Some(count)) => format!("{}.word, {}", count.name, request.name),
        _ => format!("1, {}", request.name),
    })
}

/// What a call is on.
pub fn subject(function: &Function, kind: &str) -> String {
    let kind = format!("raw::profile::Kind::{kind}");
    match (
        first(function, &["comm", "win", "file"]),
        requests(function),
    ) {
        (Some(it), _) if it.is_indirect() => {
            format!(
                "profile::on_{}({kind}, profile::behind({}))",
                it.kind, it.name
            )
        }
        (Some(it), _) => format!("profile::on_{}({kind}, {})", it.kind, it.name),
        (None, Some(requests)) => format!("profile::on_requests({requests})"),
        (None, None) => format!("raw::profile::Subject({kind}, 0)"),
    }
}

/// Whether only the status tells the size of the data.
pub fn needs_status(function: &Function) -> bool {
    let has = |kind| function.arguments.iter().any(|it| it.kind == kind);
    has("status") && (has("incoming") && !has("outgoing") || has("from_file"))
}

/// The size of a call's data.
pub fn bytes(function: &Function) -> String {
    let names = |argument: &Argument| -> Vec<String> {
        (argument.parameters.iter().map(|it| it.name.clone())).collect()
    };
    let read = |argument: &Argument| {
        let kind = argument.kind.to_upper_camel_case();
        format!("kinds::{kind}::read({})", names(argument).join(", "))
    };
    let elements = |argument: &Argument| match &names(argument)[..] {
        [.., count, datatype] => format!("profile::of_elements({count}.word, {datatype})"),
        _ => unreachable!("data has a count and a datatype"),
    };
    let name = function.name.to_lowercase();
    let has_data = |it: &&Argument| it.parameters.len() > 1 && it.kind != "target";
    let data: Vec<_> = function.arguments.iter().filter(has_data).collect();
    let bytes = match data[..] {
        _ if needs_status(function) => "profile::of_status(status)".to_owned(),
        [] if name.starts_with("mpi_start") => {
            format!(
                "profile::of_starts({})",
                requests(function).unwrap_or_default()
            )
        }
        [] if name.contains("_and_") => "profile::of_elements(1, datatype)".to_owned(),
        [] => "0".to_owned(),
        [operands] if name.contains("reduce_scatter") => {
            let equal = name.contains("_block");
            format!("profile::of_shares({}, comm, {equal})", read(operands))
        }
        [only] if only.kind.ends_with("partitions") => {
            "profile::of_elements(partitions.word.saturating_mul(count.word), datatype)".to_owned()
        }
        [sent, received] if name.contains("alltoall") => {
            let (sent, received, neighbors) =
                (read(sent), read(received), name.contains("neighbor"));
            format!("profile::of_all({sent}, {received}, comm, {neighbors})")
        }
        [own, all] if name.contains("gather") => {
            format!("profile::of_own({}, {}, comm)", read(own), read(all))
        }
        [all, own] if name.contains("scatter") => {
            format!("profile::of_own({}, {}, comm)", read(own), read(all))
        }
        [first, ..] => elements(first),
    };
    let peer = function
        .parameters()
        .find(|it| ["dest", "source"].contains(&&*it.kind));
    match (first(function, &["root"]), peer) {
        (Some(root), _) => format!(
            "if profile::takes_part({}) {{ {bytes} }} else {{ 0 }}",
            root.name
        ),
        (_, Some(peer)) => format!("if {}.is(PROC_NULL) {{ 0 }} else {{ {bytes} }}", peer.name),
        _ => bytes,
    }
}

/// Whether the function makes a request that sends its data each time it is started.
pub fn is_persistent(function: &Function) -> bool {
    function.form == Some(Form::Persistent) || function.name.ends_with("_init")
}

/// The parameter in which the function returns a request.
pub fn new_request(function: &Function) -> Option<&Parameter> {
    (function.parameters()).find(|it| it.kind == "request" && it.mode == Mode::Out)
}

/// The parameter that is zero after a test or a probe in vain.
pub fn found(function: &Function) -> Option<&Parameter> {
    let is_answer = |it: &&Parameter| it.is_indirect() && ["flag", "outcount"].contains(&&*it.name);
    function.parameters().find(is_answer)
}
