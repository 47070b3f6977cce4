//! Man pages and shell completions, made from the definition that also gives a tool its `--help`.

#![forbid(unsafe_code)]

use std::path::Path;
use std::{env, fs, io, process};

use clap::Command;
use clap_complete::{Generator, Shell};

const COMPLETION_FOLDERS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// If the arguments are `--write-manual SHARE`, as the installer gives them, writes this tool's
/// man page and completions under that folder and exits. Call it first in `main`.
pub fn write_if_asked(command: impl FnOnce() -> Command) {
    let arguments: Vec<_> = env::args_os().collect();
    let [called_as, option, share] = &arguments[..] else {
        return;
    };
    if option != "--write-manual" {
        return;
    }
    let name = Path::new(called_as)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    if let Err(cause) = write(command(), &name, Path::new(share)) {
        eprintln!(
            "{name}: cannot write the manual under {}: {cause}",
            share.display()
        );
        process::exit(1);
    }
    process::exit(0);
}

fn write(command: Command, name: &str, share: &Path) -> io::Result<()> {
    let mut command = command.display_name(name).bin_name(name);
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    let page = clap_mangen::Man::new(command.clone())
        .title(name)
        .manual("Trunkline");
    page.generate_to(pages)?;
    for (shell, folder) in COMPLETION_FOLDERS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, name, &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(shell.file_name(name)), script)?;
    }
    Ok(())
}
