//! Compiles the variables by which debuggers find the ranks. Debuggers need their C types.

fn main() {
    println!("cargo::rerun-if-changed=src/mpir.c");
    let mut build = cc::Build::new();
    build.file("src/mpir.c").debug(true).opt_level(0);
    build.compile("mpir");
    // So that they outlast both the linker's garbage collection and `strip`.
    let list = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR") + "/mpir.list";
    std::fs::write(&list, "{ MPIR_*; };").expect("cannot write to OUT_DIR");
    println!("cargo::rustc-link-arg-bins=-Wl,--dynamic-list={list}");
}
