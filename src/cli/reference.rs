//! The tables of `docs/commands.md`, printed from the command line's own help.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

/// The page explains each of these once.
const COMMON: [&str; 5] = ["config", "help", "admin", "token-file", "by"];

/// A row for the command and one for each of its flags, and then the same for its subcommands.
fn rows(command: &Command, parents: &str) -> String {
    let name = format!("{parents} {}", command.get_name());
    let mut table = String::new();
    if !command.is_subcommand_required_set() {
        let values = String::from_iter(command.get_positionals().map(|value| format!(" {value}")));
        let about = command.get_about().unwrap();
        table += &format!("| `{name}{values}` | {about} |\n");
    }
    let is_own = |flag: &&Arg| flag.get_long().is_some_and(|name| !COMMON.contains(&name));
    for flag in command.get_arguments().filter(is_own) {
        let required = if flag.is_required_set() {
            "Required. "
        } else {
            ""
        };
        let default = flag
            .get_default_values()
            .first()
            .filter(|_| flag.get_action().takes_values());
        let default = default.map_or(String::new(), |value| {
            format!(". Default: {}", value.display())
        });
        let help = flag.get_help().unwrap();
        table += &format!("| &emsp;`{flag}` | {required}{help}{default} |\n");
    }
    table + &subcommand_rows(command, &name)
}

fn subcommand_rows(command: &Command, name: &str) -> String {
    let subcommands = command
        .get_subcommands()
        .filter(|command| command.get_name() != "help");
    subcommands.map(|command| rows(command, name)).collect()
}

#[test]
fn the_reference_page_has_every_command_as_its_help_has_it() {
    let mut cli = Cli::command();
    cli.build();
    let table = "| Command | Does |\n|---|---|\n".to_owned() + &subcommand_rows(&cli, "epochgate");
    assert!(
        include_str!("../../docs/commands.md").contains(&format!("{table}\n")),
        "put this in docs/commands.md:\n\n{table}"
    );
}
