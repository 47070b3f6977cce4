//! The audit library that makes programs load Trunkline, and the module file that sets it.

use std::fs;

use anyhow::Result;

use crate::build::{Build, run};
use crate::build_dir::compiler;
use crate::prefix::Prefix;

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    let sources = build.root.join("tools/redirect");
    prefix.copy(&sources.join("modulefile"), "share/modulefiles/trunkline")?;
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        eprintln!("note: on this processor, a program's RPATH wins over Trunkline's library");
        return Ok(());
    }
    let folder = build.target.join("redirect").join(build.profile.name());
    fs::create_dir_all(&folder)?;
    let library = folder.join("redirect.so");
    let mut link = compiler("CC", "cc");
    link.args(["-O1", "-Wall", "-shared", "-fPIC", "-s", "-Wl,-z,defs"]);
    // Nothing may call a C library.
    link.args(["-nostdlib", "-ffreestanding", "-fno-stack-protector"]);
    link.arg("-U_FORTIFY_SOURCE");
    let tools = fs::read_to_string(build.root.join("tools/mpirun/src/local/exempt_tools.txt"))?;
    let tools: String = tools.lines().map(|name| format!("{name:?},")).collect();
    link.arg(format!("-DEXEMPT_TOOLS={tools}"));
    link.args(["redirect.c", "binding.c", "elf.c", "tls.c"].map(|name| sources.join(name)));
    run(link.arg("-o").arg(&library))?;
    prefix.copy(&library, "lib/trunkline/redirect.so")?;
    prefix.copy(
        &sources.join("valgrind.supp"),
        "lib/trunkline/valgrind.supp",
    )
}
