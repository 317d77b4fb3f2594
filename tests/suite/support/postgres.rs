//! A PostgreSQL server of its own for each test. The store's unit tests include this file too.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

pub const PASSWORD: &str = "correct-horse-battery";
/// PostgreSQL refuses to run as root, so root lends it this user.
const NOBODY: u32 = 65534;

/// The superuser `epochgate` has the password [`PASSWORD`]. The server stops when this is dropped.
pub struct Database {
    pub port: u16,
    folder: TempDir,
    is_root: bool,
}

impl Database {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let database = Self { port, folder, is_root };
        database.own(database.folder.path());
        database.write("password", PASSWORD);
        database.run(
            "initdb",
            &[
                "-D",
                "data",
                "-U",
                "epochgate",
                "--pwfile=password",
                "--auth-host=scram-sha-256",
                "--auth-local=trust",
                "--no-sync",
            ],
        );
        let sockets = database.folder.path().display();
        database.write(
            "data/postgresql.auto.conf",
            &format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{sockets}'\n"),
        );
        database.resume();
        database
    }

    pub fn url(&self) -> String {
        format!("postgres://epochgate:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Runs statements, and returns their rows as text.
    pub fn sql(&self, statements: &str) -> String {
        let (host, port) = (self.folder.path().to_str().unwrap(), self.port.to_string());
        self.run(
            "psql",
            &[
                "-XqAt",
                "-v",
                "ON_ERROR_STOP=1",
                "-h",
                host,
                "-p",
                &port,
                "-U",
                "epochgate",
                "-d",
                "postgres",
                "-c",
                statements,
            ],
        )
    }

    /// Writes a file that only the server can read, below the folder that holds `data`.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        self.own(&path);
        path
    }

    /// Stops the server as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", &["-D", "data", "-m", "immediate", "stop"]);
    }

    pub fn resume(&self) {
        self.run("pg_ctl", &["-D", "data", "-l", "log", "start"]);
    }

    fn own(&self, path: &Path) {
        if self.is_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, program: &str) -> Command {
        let programs = Command::new("pg_config").arg("--bindir").output().expect("PostgreSQL is installed").stdout;
        let mut command = Command::new(Path::new(String::from_utf8(programs).unwrap().trim()).join(program));
        command.current_dir(self.folder.path());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, program: &str, args: &[&str]) -> String {
        let output = self.command(program).args(args).output().unwrap();
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        assert!(output.status.success(), "{program}: {}\n{log}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.command("pg_ctl").args(["-D", "data", "-m", "immediate", "stop"]).output().ok();
    }
}
