//! Headless Chromium.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::files::Scratch;
use crate::json::Json;
use crate::process::run;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --window-size=1280,900 --enable-logging=stderr --dump-dom";

/// Loads an HTML or SVG file, and gives the value of a JavaScript function's `body` afterwards.
/// Anything on the console, such as an error or a refused fetch, fails the test.
pub fn evaluate(file: &Path, body: &str) -> Json {
    let scratch = Scratch::new();
    let copy = scratch.join(file.file_name().unwrap());
    let mut page = fs::read_to_string(file).unwrap();
    // Percent-encoded, the answer comes through the dump unchanged.
    let script = format!(
        "addEventListener('load', () => document.documentElement.setAttribute('data-answer', \
         encodeURIComponent(JSON.stringify((() => {{ {body} }})()))));"
    );
    let (end, script) = match page.rfind("</body>") {
        Some(end) => (end, script),
        None => (
            page.rfind("</svg>").unwrap(),
            format!("<![CDATA[{script}]]>"),
        ),
    };
    page.insert_str(end, &format!("<script>{script}</script>"));
    fs::write(&copy, page).unwrap();

    let page = load(&copy);
    let answer = page.split_once("data-answer=\"");
    let answer = answer.expect("the page loads").1.split('"').next().unwrap();
    let mut parts = answer.split('%');
    let mut bytes = Vec::from(parts.next().unwrap());
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    Json::parse(&String::from_utf8(bytes).unwrap())
}

/// The document at a path or a URL, once its scripts have run. Anything on the console fails the test.
pub fn load(address: impl AsRef<OsStr>) -> String {
    let scratch = Scratch::new();
    let mut chromium = Command::new("chromium");
    chromium.args(FLAGS.split_whitespace());
    chromium.arg(format!(
        "--user-data-dir={}",
        scratch.join("profile").display()
    ));
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    let finished = run(chromium.arg(address)).expect_code(0);
    assert!(!finished.stderr.contains(":CONSOLE"), "{}", finished.stderr);
    assert!(
        !finished.stdout.contains("<parsererror"),
        "{}",
        finished.stdout
    );
    finished.stdout
}
