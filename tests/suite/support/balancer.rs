//! Other people's servers, and among them the balancers, run on the files in `config/balancers`.

use std::{
    fs::File,
    net::{SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use super::{eventually, process::Folder, sdk::sdks, tls::Authority};

/// It and its children are killed when this is dropped.
pub struct Program {
    pub address: SocketAddr,
    child: Child,
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

impl Program {
    /// Runs in `folder`, and returns once it listens on `address`.
    pub async fn start(folder: &Folder, command: &mut Command, address: SocketAddr) -> Self {
        let name = format!("program-{}.log", address.port());
        let log = File::create(folder.path(&name)).unwrap();
        command
            .current_dir(folder.path(""))
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut program = Self {
            address,
            child: command
                .spawn()
                .unwrap_or_else(|error| panic!("{command:?}: {error}")),
        };
        eventually("the program listens", async || {
            assert!(
                program.child.try_wait().unwrap().is_none(),
                "{}",
                folder.read(&name)
            );
            tokio::net::TcpStream::connect(address).await.is_ok()
        })
        .await;
        program
    }

    pub fn reload(&self) {
        assert!(signal("HUP", &self.child.id().to_string()));
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        signal("KILL", &format!("-{}", self.child.id()));
        self.child.wait().ok();
    }
}

fn signal(name: &str, target: &str) -> bool {
    Command::new("sh")
        .args(["-c", &format!("kill -s {name} -- {target}")])
        .status()
        .unwrap()
        .success()
}

#[derive(Clone, Copy, Debug)]
pub enum Balancer {
    Nginx,
    Haproxy,
    Envoy,
}

impl Balancer {
    /// What makes it send again a request that may have run.
    pub fn retrying(self) -> (&'static str, &'static str) {
        match self {
            Self::Nginx => ("error timeout;", "error timeout non_idempotent;"),
            Self::Haproxy => ("retry-on conn-failure", "retry-on all-retryable-errors"),
            Self::Envoy => ("retry_on: connect-failure", "retry_on: 5xx"),
        }
    }

    /// With TLS under `ca.pem`, and `edits` made to its file.
    pub async fn start(
        self,
        folder: &Folder,
        ingresses: [SocketAddr; 2],
        edits: &[(&str, &str)],
    ) -> Program {
        Authority::new(folder, "ca").server("tls", &["127.0.0.1"]);
        folder.write(
            "tls-and-key.pem",
            folder.read("tls.pem") + &folder.read("tls.key"),
        );
        let (address, file) = (
            free_address(),
            ["nginx.conf", "haproxy.cfg", "envoy.yaml"][self as usize],
        );
        let mut text = std::fs::read_to_string(format!(
            "{}/config/balancers/{file}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        for (from, to) in [
            ("0.0.0.0:443", address),
            ("10.0.0.1:8443", ingresses[0]),
            ("10.0.0.2:8443", ingresses[1]),
        ] {
            let in_yaml = |address: &str| address.replace(':', ", port_value: ");
            text = text
                .replace(from, &to.to_string())
                .replace(&in_yaml(from), &in_yaml(&to.to_string()));
        }
        for (from, to) in [("/etc/epochgate/", folder.path("").to_str().unwrap())]
            .iter()
            .chain(edits)
        {
            assert!(text.contains(from), "{from}");
            text = text.replace(from, to);
        }
        folder.write(file, text);
        let mut command = match self {
            Self::Nginx => nginx(folder),
            Self::Haproxy => Command::new("haproxy"),
            Self::Envoy => Command::new(sdks().join("current/bin/envoy")),
        };
        match self {
            Self::Nginx => &mut command,
            Self::Haproxy => command.args(["-db", "-n", "1000", "-f", file]),
            Self::Envoy => {
                command.args(["--disable-hot-restart", "--concurrency", "1", "-c", file])
            }
        };
        Program::start(folder, &mut command, address).await
    }
}

fn nginx(folder: &Folder) -> Command {
    // As root, its workers run as nobody, who must reach the temporary folders.
    std::fs::set_permissions(
        folder.path(""),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let main = format!(
        "daemon off; pid nginx.pid; error_log stderr; events {{ worker_connections 4096; }}\n\
                        http {{ access_log off; {temporary} include nginx.conf; }}"
    );
    folder.write("main.conf", main);
    let mut command = Command::new("nginx");
    command
        .args(["-e", "stderr", "-c", "main.conf", "-p"])
        .arg(folder.path(""));
    command
}
