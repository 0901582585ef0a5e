//! The `dormouse` command, with the backends that Dormouse ships.

fn main() -> std::process::ExitCode {
    dormouse_cli::main(dormouse::registry())
}
