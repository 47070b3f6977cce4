//! The facts that `ompi_info` prints, each under Open MPI's label for people and its key for scripts.

use std::env::consts::ARCH;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, ensure};
use mca_params::{Kind, Parameter, Source, Value};
use trunkline::raw::{VERSION, library_version};

use crate::listing::Listing;

/// The release whose options, parameters and binary interface Trunkline follows most closely.
pub const OPEN_MPI_VERSION: &str = "4.1.4";

/// The key, the label and the place in the prefix.
const PATHS: [(&str, &str, &str); 8] = [
    ("prefix", "Prefix", ""),
    ("exec_prefix", "Exec_prefix", ""),
    ("bindir", "Bindir", "/bin"),
    ("libdir", "Libdir", "/lib"),
    ("incdir", "Incdir", "/include"),
    ("mandir", "Mandir", "/share/man"),
    ("pkglibdir", "Pkglibdir", "/lib/trunkline"),
    ("sysconfdir", "Sysconfdir", "/etc"),
];

/// Scripts read these to learn whether buffers may be in a GPU's memory.
const GPU_PARAMETERS: [&str; 2] = [
    "mpi_built_with_cuda_support",
    "opal_built_with_cuda_support",
];

/// One fact in both forms.
pub struct Line {
    pub pretty: String,
    pub parsable: String,
}

fn pretty(label: &str, value: impl Display) -> String {
    format!("{label:>24}: {value}\n")
}

fn parsable(key: &str, value: impl Display) -> String {
    match value.to_string().replace('\n', " ") {
        text if text.contains(':') => format!("{key}:\"{}\"\n", text.replace('"', "\\\"")),
        text => format!("{key}:{text}\n"),
    }
}

fn line(label: &str, key: &str, value: impl Display) -> Line {
    Line {
        pretty: pretty(label, &value),
        parsable: parsable(key, &value),
    }
}

pub fn versions() -> [Line; 4] {
    let standard = format!("{}.{}.0", VERSION.0, VERSION.1);
    [
        line("Package", "package", library_version()),
        line("Open MPI", "ompi:version:full", OPEN_MPI_VERSION),
        line("MPI API", "mpi-api:version:full", standard),
        line("Ident string", "ident", library_version()),
    ]
}

pub fn paths(prefix: &Path, name: &str) -> Result<Vec<Line>> {
    let chosen = PATHS.iter().filter(|it| name == "all" || name == it.0);
    let lines = Vec::from_iter(chosen.map(|(key, label, place)| {
        let folder = format!("{}{place}", prefix.display());
        line(label, &format!("path:{key}"), folder)
    }));
    let known = PATHS.map(|it| it.0).join(", ");
    ensure!(
        !lines.is_empty(),
        "--path {name:?} names no folder; write all, or one of {known}"
    );
    Ok(lines)
}

pub fn architecture() -> Line {
    let vendor = if ARCH == "x86_64" { "pc" } else { "unknown" };
    let triplet = format!("{ARCH}-{vendor}-linux-gnu");
    line("Configured architecture", "config:arch", triplet)
}

pub fn features(prefix: &Path) -> [Line; 9] {
    let with_modules = |answer| match prefix.join("include/mpi.mod").exists() {
        true => answer,
        false => "no",
    };
    let (include, module) = (
        with_modules("yes (all)"),
        with_modules("yes (full: ignore TKR)"),
    );
    let subarrays = "bindings:use_mpi_f08:subarrays-supported";
    let threads = "posix (MPI_THREAD_MULTIPLE: yes)";
    [
        line("C bindings", "bindings:c", "yes"),
        line("C++ bindings", "bindings:cxx", "no"),
        line("Fort mpif.h", "bindings:mpif.h", include),
        line("Fort use mpi", "bindings:use_mpi", module),
        line(
            "Fort use mpi_f08",
            "bindings:use_mpi_f08",
            with_modules("yes"),
        ),
        line("Fort mpi_f08 subarrays", subarrays, with_modules("yes")),
        line("Java bindings", "bindings:java", "no"),
        line("C profiling", "option:profiling:c", "yes"),
        line("Thread support", "option:threads", threads),
    ]
}

/// The components that are installed, and whose framework and name are chosen.
pub fn components(listing: &Listing, is_chosen: impl Fn(&str, &str) -> bool) -> Vec<Line> {
    let version = env!("CARGO_PKG_VERSION");
    let names = (listing.components.iter()).map(|it| (it.framework, &*it.name));
    let chosen = names.filter(|(framework, name)| is_chosen(framework, name));
    let describe = |(framework, name)| Line {
        pretty: pretty(
            &format!("MCA {framework}"),
            format!("{name} (Component v{version})"),
        ),
        parsable: format!("mca:{framework}:{name}:version:\"component:{version}\"\n"),
    };
    chosen.map(describe).collect()
}

/// The parameters whose framework and component are chosen.
pub fn parameters(listing: &Listing, is_chosen: impl Fn(&str, &str) -> bool) -> Vec<Line> {
    let constants = GPU_PARAMETERS.map(|name| Parameter {
        name: name.to_owned(),
        kind: Kind::Bool,
        default: "false".to_owned(),
        help: "Whether buffers may be in a GPU's memory".to_owned(),
        aliases: Vec::new(),
        value: Value::Bool(false),
        source: Source::Default,
    });
    let chosen = listing
        .parameters
        .iter()
        .chain(&constants)
        .filter_map(|it| {
            let mut words = it.name.split('_');
            let (framework, second) = (words.next()?, words.next().unwrap_or_default());
            let mut components = listing.components.iter();
            let is_components = components.any(|it| it.framework == framework && it.name == second);
            let component = if is_components { second } else { "base" };
            is_chosen(framework, component).then(|| parameter(it, framework, component))
        });
    chosen.collect()
}

fn parameter(parameter: &Parameter, framework: &str, component: &str) -> Line {
    let Parameter { name, help, .. } = parameter;
    let kind = match parameter.kind {
        Kind::Bool => "bool",
        Kind::Integer => "int",
        Kind::Size => "size_t",
        Kind::Text | Kind::List => "string",
    };
    let source = match &parameter.source {
        Source::Default => "default".to_owned(),
        Source::Environment(_) => "environment".to_owned(),
        Source::CommandLine => "command line".to_owned(),
        other => format!("file ({other})"),
    };
    let value = parameter.value.to_string();
    let summary = format!(
        "parameter \"{name}\" (current value: \"{value}\", data source: {source}, \
         level: 1 user/basic, type: {kind})\n{:26}{help}",
        ""
    );
    let fields = [
        ("value", &*value),
        ("source", &source),
        ("level", "1"),
        ("help", help),
        ("type", kind),
    ];
    let key = |field| format!("mca:{framework}:{component}:param:{name}:{field}");
    Line {
        pretty: pretty(&format!("MCA {framework} {component}"), summary),
        parsable: String::from_iter(fields.map(|(field, text)| parsable(&key(field), text))),
    }
}
