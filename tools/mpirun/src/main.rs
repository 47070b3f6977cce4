//! The `mpirun` and `mpiexec` commands.

fn main() -> std::process::ExitCode {
    trunkline_mpirun::main(std::env::args_os())
}
