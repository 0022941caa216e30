//! Who competes. Each is a program that reads `DATABASE_URL` and `BROKER_URL`, and has the
//! commands `load`, `relay`, `write` and `both` of [`Role`](crate::roles::Role).

use std::env::current_exe;
use std::fmt;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Outbox,
    Textbook,
    Obix,
    Hexeract,
}

impl Contender {
    pub fn with_peers(peers: bool) -> Vec<Self> {
        let all = [Self::Outbox, Self::Obix, Self::Hexeract];
        all.into_iter()
            .filter(|&one| peers || one == Self::Outbox)
            .collect()
    }

    pub fn command(self, role: &str) -> Command {
        let bench = current_exe().expect("its own path");
        let (program, role) = match (self, role) {
            (Self::Outbox, "relay" | "retry") => (bench.with_file_name("outbox"), role),
            (Self::Textbook, "relay") => (bench, "textbook"),
            (Self::Outbox | Self::Textbook, _) => (bench, role),
            (peer, _) => (
                bench.with_file_name(format!("../peers/release/{peer}-peer")),
                role,
            ),
        };
        let mut command = Command::new(program);
        command.arg(role);
        command
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Outbox => "outbox",
            Self::Textbook => "textbook poller",
            Self::Obix => "obix",
            Self::Hexeract => "hexeract",
        })
    }
}
