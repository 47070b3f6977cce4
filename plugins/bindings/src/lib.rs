//! Bindings to C libraries that are opened at run time, and the [`locality`] of their devices.
//!
//! A plugin declares only what it uses of a library, so it builds without the headers. Each
//! declaration also yields C assertions, which a test compiles against the real headers.

pub mod locality;

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::process::{Command, Stdio};

pub use libloading;

/// Declares C constants and structures, and `assertions()`, which lists their claims in C.
///
/// A `prefix` structure stops before the C structure's end, so it is only used behind the library's
/// pointers. A field that starts with `_` is padding; `as "a.b"` names a member of a union.
#[macro_export]
macro_rules! mirror {
    (
        $(const $constant:ident: $constant_type:ty = $value:expr;)*
        ---
        $($extent:ident struct $name:ident {
            $($field:ident $(as $member:literal)*: $field_type:ty,)*
        })*
    ) => {
        $(pub const $constant: $constant_type = $value;)*
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $field_type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are numbers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        fn assertions() -> Vec<String> {
            let mut all = vec![$(format!("{} == {}", stringify!($constant), $constant)),*];
            $(
                let name = concat!("struct ", stringify!($name));
                let relation = if stringify!($extent) == "prefix" { ">=" } else { "==" };
                all.push(format!("sizeof({name}) {relation} {}", size_of::<$name>()));
                $(
                    let members: &[&str] = &[$($member),*];
                    let own = [stringify!($field)];
                    let members = if members.is_empty() { &own } else { members };
                    for member in members.iter().filter(|member| !member.starts_with('_')) {
                        let offset = std::mem::offset_of!($name, $field);
                        let size = size_of::<$field_type>();
                        all.push(format!("offsetof({name}, {member}) == {offset}"));
                        all.push(format!("sizeof((({name} *)0)->{member}) == {size}"));
                    }
                )*
            )*
            all
        }
    };
}

/// Declares `Library`, a table of functions that `Library::open` finds in a shared object. Those
/// after `---` are options, which older releases of it lack.
#[macro_export]
macro_rules! functions {
    (
        $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*
        $(--- $(fn $newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)*)?
    ) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*)?
        }

        impl Library {
            /// Loads `file` for good.
            pub fn open(file: &str) -> Result<Self, $crate::libloading::Error> {
                // SAFETY: the file is the library whose functions these declarations describe. It
                // is never unloaded, so they stay valid.
                unsafe {
                    let library = std::mem::ManuallyDrop::new($crate::libloading::Library::new(file)?);
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($($newer: library.get(stringify!($newer).as_bytes()).ok().map(|it| *it),)*)?
                    })
                }
            }
        }
    };
}

/// Copies a library's string.
///
/// # Safety
/// `string` must be terminated, and readable during the call.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller vouches for the string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

/// For tests: compiles `assertions` against `headers`, and panics with those that are false.
///
/// Without the headers it says so and returns, or panics when `CI` is set.
pub fn check_against_headers(headers: &[&str], assertions: &[String]) {
    let mut source = String::from("#include <stddef.h>\n");
    source.extend(headers.iter().map(|name| format!("#include <{name}>\n")));
    if let Err(complaint) = compile(&source) {
        assert!(std::env::var_os("CI").is_none(), "{complaint}");
        eprintln!("not tested: {complaint}");
        return;
    }
    source.extend(
        (assertions.iter()).map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")),
    );
    if let Err(complaint) = compile(&source) {
        panic!("the bindings differ from the headers:\n{complaint}");
    }
}

fn compile(source: &str) -> Result<(), String> {
    let run = || {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-x", "c", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        if let Some(mut input) = compiler.stdin.take() {
            input.write_all(source.as_bytes())?;
        }
        compiler.wait_with_output()
    };
    match run() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        Err(cause) => Err(format!("cannot run cc: {cause}")),
    }
}
