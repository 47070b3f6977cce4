//! Lets this workspace's own programs link when all of it is built at once.
//!
//! Cargo then gives the linked transports the `export` feature of their plugin files, so each
//! defines the same entry symbols, which nothing calls. Other projects never see that feature.

fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
    println!("cargo::rustc-link-arg=-Wl,--allow-multiple-definition");
}
