//! The `mpirun`, `mpiexec` and `trunkline-run` commands.

fn main() -> std::process::ExitCode {
    trunkline_manual::write_if_asked(trunkline_mpirun::called_command);
    trunkline_mpirun::main(std::env::args_os())
}
