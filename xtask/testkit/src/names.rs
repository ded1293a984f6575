//! Names that break careless output.

/// Each fits a process name and a file name, and comes with its text in a JSON report.
pub const HOSTILE: [(&[u8], &str); 7] = [
    (b"bad\xff\xfebytes", r"bad\xff\xfebytes"),
    (b"\"quote' \\", "\"quote' \\"),
    (b"two\nFORGED\r", "two\nFORGED\r"),
    (b"a) R 1 (b;c", "a) R 1 (b;c"),
    (b"<script>&amp;", "<script>&amp;"),
    (b"\x1b[2J\x1b]0;x\x07", "\x1b[2J\x1b]0;x\x07"),
    (b"\xc2\x9b31m\xe2\x80\xae\x7f", "\u{9b}31m\u{202e}\x7f"),
];
