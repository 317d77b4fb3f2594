//! A clock and a resolver for one process, by `machine.c`. The C compiler is the one that builds our dependencies.

use std::{fs::OpenOptions, os::unix::fs::FileExt, process::Command};

use super::process::{BINARY, Folder, Gate};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

pub struct Machine(Folder);

impl Machine {
    pub fn new() -> Self {
        let folder = Folder::new();
        folder.write("machine.c", include_str!("machine.c"));
        folder.write("offset", 0_i64.to_ne_bytes());
        folder.write("lookups", "");
        let mut compile = Command::new("cc");
        compile
            .args(["-shared", "-fPIC", "-o", "machine.so", "machine.c", "-ldl"])
            .current_dir(folder.path(""));
        assert!(compile.status().unwrap().success());
        Self(folder)
    }

    /// Puts the wall clock so many seconds ahead of the true time.
    pub fn set_clock(&self, ahead: i64) {
        let file = OpenOptions::new()
            .write(true)
            .open(self.0.path("offset"))
            .unwrap();
        file.write_all_at(&ahead.to_ne_bytes(), 0).unwrap();
    }

    /// The look-ups that have hung.
    pub fn hung_lookups(&self) -> Vec<String> {
        self.0.read("lookups").lines().map(str::to_owned).collect()
    }

    pub async fn start(&self, folder: &Folder, name: &str, settings: &str) -> Gate {
        let [library, offset, lookups] = self.environment();
        Gate::start_as(
            &["env", &library, &offset, &lookups, BINARY],
            folder,
            name,
            settings,
        )
        .await
    }

    /// Stops `gate`, and runs its config here.
    pub async fn take_over(&self, mut gate: Gate) -> Gate {
        gate.kill();
        let [library, offset, lookups] = self.environment();
        Gate::run_as(
            &["env", &library, &offset, &lookups, BINARY],
            &gate.folder,
            &gate.name,
        )
        .await
    }

    /// Runs a command that exits, and gives what it printed.
    pub async fn run(&self, folder: &Folder, args: &[&str]) -> String {
        let mut command = tokio::process::Command::new("env");
        command
            .args(self.environment())
            .arg(BINARY)
            .args(args)
            .current_dir(folder.path(""));
        let output = command.kill_on_drop(true).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn environment(&self) -> [String; 3] {
        [
            ("LD_PRELOAD", "machine.so"),
            ("MACHINE_OFFSET", "offset"),
            ("MACHINE_LOOKUPS", "lookups"),
        ]
        .map(|(variable, file)| format!("{variable}={}", self.0.path(file).display()))
    }
}
