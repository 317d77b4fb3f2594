//! Each guide works as written. Its `sh` blocks run in one shell, and a `text` block is what the one before it prints.

use std::{
    env, fs,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use super::page;
use crate::support::{
    PATIENCE,
    postgres::{Database, PASSWORD},
    process::{BINARY, Folder},
};

const PORTS: [&str; 6] = ["8080", "8081", "8443", "9000", "9464", "9465"];
const END_OF_BLOCK: &str = "--- end of block ---";

#[tokio::test]
#[ignore = "needs bash, curl and npm"]
async fn calling_a_partner_that_has_installed_nothing() {
    follow("partner", "").await;
}

#[tokio::test]
#[ignore = "needs bash, curl and python3"]
async fn the_guides_with_a_stand_in_for_the_partner() {
    for name in ["agent", "offer", "rollout", "retries", "lost-work", "team"] {
        follow(name, "").await;
    }
}

#[tokio::test]
#[ignore = "needs bash, curl and PostgreSQL"]
async fn running_a_fleet() {
    let database = Database::start();
    let port = database.port;
    let variables = format!(
        "export DATABASE_URL=postgres://epochgate@127.0.0.1:{port}/postgres DATABASE_PASSWORD={PASSWORD}\n"
    );
    follow("fleet", &variables).await;
}

/// `variables` are lines for the shell.
async fn follow(title: &str, variables: &str) {
    let ports = free_ports();
    let walk = swap_ports(&page(&format!("docs/guides/{title}.md")), &ports);
    let steps = steps(&walk);
    assert!(steps.iter().any(|step| step.expected.is_some()));
    let folder = Folder::new();
    let mut shell = Shell::start(&folder, &(variables.to_owned() + &script(&steps, &ports)));
    let exit = async {
        while shell.0.try_wait().unwrap().is_none() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let finished = tokio::time::timeout(PATIENCE * 6, exit).await.is_ok();
    let output = folder.read("output");
    assert!(finished, "{title} hangs after:\n{output}");
    let outputs: Vec<_> = output
        .split_terminator(&format!("{END_OF_BLOCK}\n"))
        .collect();
    assert_eq!(outputs.len(), steps.len(), "{title} ended early:\n{output}");
    for (step, output) in steps.iter().zip(outputs) {
        let Step { commands, expected } = step;
        let expected = expected.unwrap_or("...");
        assert!(
            fits(expected, output),
            "{title}:\n{commands}\nprinted:\n{output}\nbut the page says:\n{expected}"
        );
    }
    assert!(!shell.signal_group("0"), "{title} leaves a process running");
}

struct Step<'a> {
    commands: &'a str,
    expected: Option<&'a str>,
}

fn steps(walk: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in walk.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step {
                commands,
                expected: None,
            }),
            ("text", expected) => steps.last_mut().unwrap().expected = Some(expected),
            // Files and commands for the reader's own servers.
            ("toml" | "json" | "sql" | "rust" | "console", _) => {}
            (language, _) => panic!("a {language:?} block is neither run nor checked"),
        }
    }
    steps
}

/// Each of the page's ports, and a free one to use in its place.
fn free_ports() -> [(&'static str, String); 6] {
    let held = PORTS.map(|port| (port, TcpListener::bind("127.0.0.1:0").unwrap()));
    held.map(|(port, listener)| (port, listener.local_addr().unwrap().port().to_string()))
}

fn swap_ports(text: &str, ports: &[(&str, String)]) -> String {
    let swap = |word: &str| {
        let number = word.trim_end_matches(|end: char| !end.is_ascii_digit());
        ports
            .iter()
            .find(|(port, _)| *port == number)
            .map_or(word.to_owned(), |(from, to)| word.replace(from, to))
    };
    text.split_inclusive(|letter: char| !letter.is_ascii_digit())
        .map(swap)
        .collect()
}

fn script(steps: &[Step], ports: &[(&str, String)]) -> String {
    let swaps: String = ports
        .iter()
        .map(|(from, to)| format!("s/:{from}\"/:{to}\"/;"))
        .collect();
    let mut script = String::new();
    for step in steps {
        for line in step.commands.lines() {
            script += &format!("{line}\n");
            // `init` writes the default ports, so they are swapped in its file too.
            if line.starts_with("epochgate init") {
                script += &format!("sed -i '{swaps}' epochgate.toml\n");
            }
        }
        if step.expected.is_none() {
            script += "[ $? = 0 ] || exit\n";
        }
        script += &format!("echo '{END_OF_BLOCK}'\n");
    }
    script
}

/// Whether `output` is `expected`, in which `...` stands for any text.
fn fits(expected: &str, output: &str) -> bool {
    let (expected, output) = (
        expected.replace("\n...\n", "\n..."),
        output.replace('\r', ""),
    );
    let mut pieces = expected.split("...").collect::<Vec<_>>().into_iter();
    let Some(mut rest) = output.strip_prefix(pieces.next().unwrap()) else {
        return false;
    };
    let Some(last) = pieces.next_back() else {
        return rest.is_empty();
    };
    pieces.all(|piece| {
        rest.split_once(piece)
            .map(|(_, after)| rest = after)
            .is_some()
    }) && rest.ends_with(last)
}

/// A bash in a process group of its own. The group is killed when this is dropped.
struct Shell(Child);

impl Shell {
    fn start(folder: &Folder, script: &str) -> Self {
        fs::create_dir(folder.path("empty")).unwrap();
        let output = fs::File::create(folder.path("output")).unwrap();
        let path = format!(
            "{}:{}",
            Path::new(BINARY).parent().unwrap().display(),
            env::var("PATH").unwrap()
        );
        let mut bash = Command::new("bash");
        bash.args(["-c", script])
            .current_dir(folder.path("empty"))
            .env("PATH", path)
            .env("no_proxy", "127.0.0.1");
        bash.stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .process_group(0);
        Self(bash.spawn().expect("bash is installed"))
    }

    /// False if no process is left in the group.
    fn signal_group(&self, signal: &str) -> bool {
        let kill = format!("kill -s {signal} -- -{}", self.0.id());
        Command::new("bash")
            .args(["-c", &kill])
            .output()
            .unwrap()
            .status
            .success()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.signal_group("KILL");
        self.0.wait().ok();
    }
}
