//! The page and the flame graph, as a browser sees them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::Folded;
use super::browser::evaluate;
use crate::support::attribute::Attribute;
use crate::support::cgroup::Cgroup;
use crate::support::files::Scratch;
use crate::support::serial;
use crate::support::workload::Workload;

#[test]
fn the_page_tells_of_a_thrash_fetches_nothing_and_zooms() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (data, page) = (
        scratch.cold_file("table.bin", 96),
        scratch.join("page.html"),
    );
    let cgroup = Cgroup::memory(Some(24));
    let scan = Workload::new("scan --threads 4 --parked 2").arg(&data);
    let scan = scan.named("engine").inside(&cgroup).start();
    let attribute = Attribute::text().pids([&scan]);
    let attribute = attribute.args(["--duration", "3s", "--format", "html", "--output"]);
    attribute.args([&page]).run().expect_code(0);
    drop(scan);

    let seen = evaluate(
        &page,
        "const all = (selector) => [...document.querySelectorAll(selector)];
         const width = (element) => element.querySelector('rect').getBoundingClientRect().width;
         const click = (element) => element.dispatchEvent(new MouseEvent('click', {bubbles: true}));
         const [top, futex] = [all('.frames .all')[0], all('.frames .futex')[0]];
         const shares = [width(futex) / width(top)];
         for (const target of [all('.key.futex rect')[0], top]) {
           click(target);
           shares.push(width(futex) / width(top));
         }
         return {
           text: Object.fromEntries(all('[id]').map((part) => [part.id, part.innerText])),
           shares,
           columns: all('.columns.tall > div').map((column) =>
             [...column.children].reduce((sum, part) => sum + part.offsetHeight, 0)),
           outside: all('[src], [href]').map((e) => e.getAttribute('src') ?? e.getAttribute('href'))
             .filter((url) => !url.startsWith('#') && !url.startsWith('data:')),
           fetched: performance.getEntriesByType('resource').length,
           overflows: document.documentElement.scrollWidth > innerWidth,
         };",
    );
    for (part, words) in [
        ("verdict", "cache"),
        ("findings", "page_cache_thrash"),
        ("budget", "on_cpu"),
        ("budget", "parked"),
        ("cpu", "reclaim"),
        ("memory", "24 MiB limit"),
        ("processes", "engine ("),
        ("threads", "scanner"),
        ("files", data.to_str().unwrap()),
        ("unknown", "estimated"),
    ] {
        let text = seen.text(&format!("text.{part}"));
        assert!(text.contains(words), "no {words} in {part}: {text}");
    }
    let columns = seen.list("columns");
    let drawn = columns.iter().all(|height| height.0.as_f64() > Some(10.0));
    assert!(columns.len() >= 3 && drawn, "{}", seen.at("columns"));
    let [before, zoomed, back] = [0, 1, 2].map(|at| seen.number(&format!("shares.{at}")));
    assert!(
        before < 0.9 && zoomed > 0.99 && (back - before).abs() < 0.01,
        "{seen}"
    );
    assert!(
        seen.list("outside").is_empty() && seen.number("fetched") == 0.0,
        "{seen}"
    );
    assert_eq!(seen.at("overflows"), false);
}

#[test]
fn hostile_names_stay_text_in_every_picture() {
    const PROCESS: &[u8] = b"<script>;\"\n\xff\x1b) ";
    const SHOWN: &str = r#"<script>;"\n\xff\x1b) "#;
    const OTHER: &str = "]]>&x;'\u{ffff}";
    const FILE: &[u8] = b"\"><img src=x onerror=ran=1><script>ran=1\n\xff\x1b[2J{{7*7}}";
    const FILE_SHOWN: &str = r#""><img src=x onerror=ran=1><script>ran=1\n\xff\x1b[2J{{7*7}}"#;
    let _turn = serial();
    let scratch = Scratch::new();
    let data = scratch.cold_file(OsStr::from_bytes(FILE), 8);
    let scan = Workload::new("scan --advice random --chill").arg(data);
    let scan = scan.named(OsStr::from_bytes(PROCESS)).start();
    let other = Workload::new("nap").named(OTHER).start();
    let [page, svg, folded] = ["page.html", "flame.svg", "folded"].map(|name| scratch.join(name));
    let mut attribute = Attribute::text().pids([&scan, &other]);
    for (flag, path) in [
        ("--output", &page),
        ("--flamegraph", &svg),
        ("--folded", &folded),
    ] {
        attribute = attribute.args([flag]).args([path]);
    }
    let attribute = attribute.args(["--duration", "1s", "--format", "html"]);
    attribute.run().expect_code(0);
    drop((scan, other));

    for file in [&page, &svg, &folded] {
        let text = fs::read_to_string(file).unwrap();
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }
    let names = [SHOWN, OTHER].map(|name| name.replace(';', r"\x3b"));
    let folded = Folded::read(&folded);
    assert!(
        folded
            .0
            .iter()
            .all(|(frames, _)| names.contains(&frames[1])),
        "{folded:#?}"
    );
    assert!(
        names.iter().all(|name| folded.seconds_in(name) > 0.5),
        "{folded:#?}"
    );
    for (file, shown) in [(&page, FILE_SHOWN), (&svg, SHOWN)] {
        let seen = evaluate(
            file,
            "const count = (selector) => document.querySelectorAll(selector).length;
             return {ran: 'ran' in window, scripts: count('script'), images: count('img, [onerror]'),
                     text: document.documentElement.textContent};",
        );
        assert_eq!(seen.at("ran"), false);
        // The one that zooms, and the test's.
        assert_eq!((seen.number("scripts"), seen.number("images")), (2.0, 0.0));
        for name in [shown, SHOWN, "]]>&x;'"] {
            assert!(seen.text("text").contains(name), "no {name} in {seen}");
        }
    }
}
