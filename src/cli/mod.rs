//! The command line: one file for each command.

mod approve;
mod bump;
mod check;
mod conform;
pub(crate) mod demo;
mod diff;
mod env;
mod explain;
mod health;
mod history;
mod import;
mod init;
mod invite;
mod keygen;
mod output;
mod pause;
#[cfg(test)]
mod reference;
mod release;
mod review;
mod run;
mod section;
mod status;
mod tasks;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use output::{say, say_json_error, warn};

use crate::{
    admin::client::Target,
    config::{self, Config},
    telemetry::logs,
    wire::text::printable_line,
};

/// Checks that a partner's authorisation holds now, before an AI agent hands it a task.
#[derive(Parser)]
#[command(name = "epochgate", version)]
struct Cli {
    /// The configuration file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        default_value = "epochgate.toml",
        display_order = 100
    )]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve in the foreground. SIGHUP reloads, SIGTERM drains
    Run,
    /// Start three organisations on loopback, replay five incidents, and keep serving
    Demo(demo::Args),
    /// Write a starting configuration, or add a peer to one
    Init(init::Args),
    /// Show what published peers have changed since it was approved. Exit 1 if anything, 2 on an error
    Diff(diff::Args),
    /// Take a published peer's changes into the lock file
    Approve(approve::Args),
    /// Write NAME.key and NAME.jwks.json, or a CA
    Keygen(keygen::Args),
    /// Print the variables that make an agent use the egress as its proxy
    Env(env::Args),
    /// Validate the configuration and the files that it names
    Check(check::Args),
    /// Test a peer against every rule of the protocol
    Conform(conform::Args),
    /// Print what a caller needs: its peer block for this ingress, and the public keys
    Invite(invite::Args),
    /// Show what needs attention, and the state of each peer and capability
    Status(status::Args),
    /// Show which rule decides for a capability, and what to do
    Explain(explain::Args),
    /// List acknowledged work, with what needs attention first
    Tasks(tasks::Args),
    /// List what has changed: epochs, verdicts, quarantines, pauses, task trouble
    History(history::Args),
    /// Lift a peer's quarantine
    Release(release::Args),
    /// Raise the ingress's epoch, and print it
    Bump(bump::Args),
    /// Stop our dispatches to a peer. At an ingress, stop admitting some work, and print the new epoch
    Pause(pause::Args),
    /// Remove the pause that has the same flags
    Resume(pause::Scope),
    /// Print this organisation's public keys
    Jwks,
    /// Exit 0 if the running process is ready
    Health(Target),
    /// Work on the store
    #[command(subcommand)]
    Store(StoreCommand),
    /// Print the JSON Schema of the configuration
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum StoreCommand {
    /// Copy the state in SQLite into PostgreSQL, lowering no floor
    Import(import::Args),
}

/// Runs the `epochgate` command with this process's arguments.
pub fn main() -> ExitCode {
    let matches = Cli::command().try_get_matches().unwrap_or_else(|error| {
        let lenient = Cli::command().ignore_errors(true).try_get_matches();
        if error.use_stderr() && lenient.is_ok_and(|it| it.subcommand_name() == Some("env")) {
            env::make_eval_fail();
        }
        error.exit()
    });
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let wants_json = matches
        .subcommand()
        .is_some_and(|(_, flags)| matches!(flags.try_get_one("json"), Ok(Some(&true))));
    // For `diff`, 1 means that there is a change.
    let failure = if matches!(cli.command, Command::Diff(_)) {
        2
    } else {
        1
    };
    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let result = runtime.block_on(execute(cli));
            runtime.block_on(logs::close());
            // A read of a file that hangs must not hold up the exit.
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(code) => code,
        Err(error) => {
            let message = printable_line(error);
            warn(format_args!("error: {message}"));
            if wants_json {
                say_json_error(&message);
            }
            failure.into()
        }
    }
}

async fn execute(Cli { config, command }: Cli) -> Result<ExitCode> {
    let done = match command {
        Command::Diff(args) => return diff::run(&config, &args).await,
        Command::Approve(args) => approve::run(&config, &args).await,
        Command::Run => run::run(&config).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Init(args) => init::run(&config, &args).await,
        Command::Conform(args) => conform::run(&config, &args).await,
        Command::Invite(args) => invite::run(&config, &args),
        Command::Keygen(args) => keygen::run(&args),
        Command::Env(args) => env::run(&config, &args).await,
        Command::Check(args) => check::run(&config, &args).await,
        Command::Status(args) => status::run(&config, &args).await,
        Command::Explain(args) => explain::run(&config, args).await,
        Command::Tasks(args) => tasks::run(&config, args).await,
        Command::History(args) => history::run(&config, args).await,
        Command::Release(args) => release::run(&config, args).await,
        Command::Bump(args) => bump::run(&config, &args).await,
        Command::Pause(args) => {
            pause::run(
                &config,
                "/pause",
                args.scope,
                args.reason.unwrap_or_default(),
            )
            .await
        }
        Command::Resume(scope) => pause::run(&config, "/resume", scope, String::new()).await,
        Command::Health(target) => health::run(&config, &target).await,
        Command::Store(StoreCommand::Import(args)) => import::run(&config, &args).await,
        Command::Schema => say(config::schema()?),
        Command::Jwks => {
            let config = Config::load(&config)?;
            ensure!(
                config.signer.is_some(),
                "the config has no `signing_key`; make one with `epochgate keygen NAME`"
            );
            say(config.public_keys.to_json().trim_end())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "epochgate", &mut script);
            say(String::from_utf8(script)?.trim_end())
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
