//! A program on a pseudo-terminal, and its screen.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::io::ioctl_fionbio;
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::process::wait_for;

pub struct Terminal {
    child: Child,
    master: File,
    screen: Arc<Mutex<vt100::Parser>>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    /// Of 80 columns and 24 lines.
    pub fn start(command: Command) -> Self {
        let mut terminal = Self::unread(command);
        let shared = terminal.screen.clone();
        let mut output = terminal.master.try_clone().unwrap();
        terminal.reader = Some(thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..length]);
            }
        }));
        terminal
    }

    /// Closes the terminal once `word` has been written to it, and waits for the program's exit.
    #[track_caller]
    pub fn hang_up_after(word: &str, command: Command) -> ExitStatus {
        let (mut terminal, mut written) = (Self::unread(command), Vec::new());
        ioctl_fionbio(&terminal.master, true).unwrap();
        wait_for(word, || {
            _ = terminal.master.read_to_end(&mut written);
            String::from_utf8_lossy(&written).find(word)
        });
        terminal.master = File::open("/dev/null").unwrap();
        wait_for("its exit", || terminal.child.try_wait().unwrap())
    }

    fn unread(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        resize(&master, 80, 24);
        let end = || ioctl_tiocgptpeer(&master, flags).unwrap();
        command
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .env("TERM", "xterm-256color")
            .env("TZ", "UTC");
        // SAFETY: two system calls.
        unsafe {
            command.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(std::io::stdin()))?))
        };
        Self {
            child: command.spawn().unwrap(),
            master,
            screen: Arc::new(Mutex::new(vt100::Parser::new(size(24), size(80), 0))),
            reader: None,
        }
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, columns: u16, lines: u16) {
        self.screen
            .lock()
            .unwrap()
            .screen_mut()
            .set_size(size(lines), size(columns));
        resize(&self.master, columns, lines);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn screen(&self) -> vt100::Screen {
        self.screen.lock().unwrap().screen().clone()
    }

    /// Waits for a screen that has all of `words`.
    #[track_caller]
    pub fn shows(&self, words: &[&str]) -> vt100::Screen {
        let mut last = String::new();
        wait_for(&format!("{words:?}"), || {
            let screen = self.screen();
            if std::mem::replace(&mut last, screen.contents()) != last {
                println!("{last}");
            }
            words.iter().all(|it| last.contains(it)).then_some(screen)
        })
    }

    /// Waits for its exit, and checks that the terminal is as it was found.
    #[track_caller]
    pub fn finish(mut self) -> (ExitStatus, String) {
        let status = wait_for("its exit", || self.child.try_wait().unwrap());
        self.reader.take().unwrap().join().unwrap();
        let (modes, screen) = (tcgetattr(&self.master).unwrap().local_modes, self.screen());
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG));
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        (status, screen.contents())
    }
}

fn size(cells: u16) -> NonZero<u16> {
    cells.try_into().unwrap()
}

fn resize(master: &File, ws_col: u16, ws_row: u16) {
    tcsetwinsize(
        master,
        Winsize {
            ws_row,
            ws_col,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
