//! Child processes that a test can signal and listen to.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::eventually;

/// A child process, killed when dropped.
///
/// Its standard output and error are read as one stream of lines, which a failed test prints.
///
/// ```no_run
/// # async fn example() {
/// use std::process::Command;
///
/// let mut child = outbox_tests::Process::spawn(Command::new("sh").args(["-c", "echo ready; exec sleep 60"]));
/// child.wait_for_line("ready").await;
/// child.terminate();
/// assert!(!child.wait().await.success());
/// # }
/// ```
#[derive(Debug)]
pub struct Process {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    lines_seen: usize,
    reader: JoinHandle<()>,
}

impl Process {
    /// Starts `command`, with nothing on its standard input.
    pub fn spawn(command: &mut Command) -> Self {
        let (output, input) = io::pipe().expect("a pipe");
        command
            .stdin(Stdio::null())
            .stdout(input.try_clone().expect("a pipe"))
            .stderr(input);
        let child = command.spawn();
        // The command holds the pipe open, which would hide the end of the output.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));

        let lines = Arc::<Mutex<Vec<String>>>::default();
        let (id, sink) = (child.id(), lines.clone());
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                eprintln!("[{id}] {line}");
                sink.lock().unwrap().push(line);
            }
        });
        Self {
            child,
            lines,
            lines_seen: 0,
            reader,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that it has had at once, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()));
        let status = status.expect("it runs");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = peak.and_then(|text| text.trim_end_matches("kB").trim().parse().ok());
        kibibytes.map(|it: u64| it >> 10).expect("it runs")
    }

    /// Every line of output so far.
    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    /// All output so far. It is complete once [`wait`](Self::wait) has returned.
    pub fn output(&self) -> String {
        self.lines().join("\n")
    }

    /// Waits for a line that contains `text`, after the line that the previous call returned.
    /// Panics at once if the process ends without one.
    pub async fn wait_for_line(&mut self, text: &str) -> String {
        let id = self.id();
        eventually(&format!("process {id} prints {text:?}"), async || {
            let ended = self.reader.is_finished();
            let found = self.lines.lock().unwrap()[self.lines_seen..]
                .iter()
                .any(|line| {
                    self.lines_seen += 1;
                    line.contains(text)
                });
            assert!(
                found || !ended,
                "process {id} ended without printing {text:?}"
            );
            found
        })
        .await;
        self.lines.lock().unwrap()[self.lines_seen - 1].clone()
    }

    /// Whether the process has not ended. A paused one has not.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the child's status").is_none()
    }

    /// Waits until the process has ended and its output is read.
    pub async fn wait(&mut self) -> ExitStatus {
        let description = format!("process {} ends", self.id());
        eventually(&description, async || {
            !self.is_running() && self.reader.is_finished()
        })
        .await;
        self.child.wait().expect("the child's status")
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) {
        self.child.kill().expect("the child can be killed");
        self.child.wait().expect("the child's status");
    }

    /// Sends SIGSTOP.
    pub fn pause(&mut self) {
        self.signal("STOP");
    }

    /// Sends SIGCONT.
    pub fn resume(&mut self) {
        self.signal("CONT");
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        self.signal("TERM");
    }

    /// Sends SIGINT, as Ctrl-C does.
    pub fn interrupt(&mut self) {
        self.signal("INT");
    }

    fn signal(&mut self, name: &str) {
        // The id of a child that has ended may belong to another process.
        assert!(
            self.is_running(),
            "process {} ended before SIG{name}",
            self.id()
        );
        let mut kill = Command::new("kill");
        kill.args(["-s", name, &self.id().to_string()]);
        output_of(kill).unwrap_or_else(|error| panic!("{error}"));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end, and returns what it printed.
pub(crate) fn output_of(mut command: Command) -> io::Result<String> {
    let output = command
        .output()
        .map_err(|error| io::Error::other(format!("cannot start {command:?}: {error}")))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.trim().to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!(
        "{command:?} failed:\n{stdout}{stderr}"
    )))
}

/// [`output_of`] for async code. Panics if the command fails.
pub(crate) async fn unblock(command: Command) -> String {
    let output = tokio::task::spawn_blocking(|| output_of(command)).await;
    output
        .expect("the command is awaited")
        .unwrap_or_else(|error| panic!("{error}"))
}

/// A command for one of the workspace's programs, with none of this shell's settings for it.
pub fn program(name: &str) -> Command {
    let test = std::env::current_exe().expect("the test's own path");
    let path = test
        .ancestors()
        .nth(2)
        .expect("the build folder")
        .join(name);
    assert!(path.exists(), "{path:?} is missing: tests/run builds it");
    let mut command = Command::new(path);
    command.env_remove("DATABASE_URL").env_remove("BROKER_URL");
    command
}
