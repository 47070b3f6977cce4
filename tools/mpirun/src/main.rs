//! The `mpirun` and `mpiexec` commands.

fn main() -> std::process::ExitCode {
    trunkline_manual::write_if_asked(trunkline_mpirun::command);
    trunkline_mpirun::main(std::env::args_os())
}
