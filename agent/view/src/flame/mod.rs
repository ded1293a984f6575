//! A flame graph as one self-contained SVG, which can also stand inside an HTML page.
//!
//! The roots are at the top, so that the causes are seen first. Widths are percentages and
//! each frame clips its own label, so it fits any window; the script only adds zooming.

mod layout;

use std::fmt::Write;

use layout::Frame;
use pagestall_model::{Cause, Name, units};

use super::summary::{FoldedStack, KERNEL_SUFFIX, Side, Stacks};

const STYLE: &str = include_str!("flame.css");
const SCRIPT: &str = include_str!("zoom.js");

const ROW: usize = 18;
const LINE: usize = 20;
const LEGEND_COLUMNS: usize = 6;
/// Below this percentage of the width, a label would be a letter or two. `zoom.js` has the same
/// value.
const NARROW: f64 = 2.0;

/// CSS that sets `--c` to its colour on the class of each cause.
pub fn palette() -> String {
    let rule = |class, cause: Cause| format!(".{class} {{ --c: {}; }}\n", cause.colour());
    String::from_iter(Cause::ALL.map(|cause| rule(cause.key(), cause))) + &rule("all", Cause::Idle)
}

pub fn render(stacks: &Stacks, side: Side, scope: &str) -> String {
    render_folded(&stacks.fold(side), side, scope, &stacks.notices.concat())
}

fn render_folded(stacks: &[FoldedStack], side: Side, scope: &str, notices: &[String]) -> String {
    let (title, place, none) = match side {
        Side::OffCpu => (format!("Off-CPU time of {scope}"), "off", "left"),
        Side::OnCpu => (format!("On-CPU time of {scope}"), "on", "had"),
    };
    let title = &title;
    let frames = layout::frames(stacks);
    let total = frames[0].ns;
    let mut body = String::new();
    let mut y = 4;
    let mut line = |class: &str, text: &str| {
        y += LINE;
        let text = escape(text);
        _ = writeln!(
            body,
            r#"<text class="{class}" x="10" y="{y}">{text}</text>"#
        );
    };
    line("heading", title);
    if total == 0 {
        line("hint", &format!("No thread {none} the CPU in this window."));
    } else {
        line(
            "hint",
            &format!(
                "Width is thread time {place} the CPU. Callers are above callees, and kernel frames \
             are paler. Click a frame or a cause to zoom, and the top frame to go back."
            ),
        );
    }
    for text in notices {
        line("notice", text);
    }
    y += 12;
    if total > 0 {
        y += legend(&mut body, &frames, y) + 6;
        _ = writeln!(body, r#"<g class="frames">"#);
        for frame in &frames {
            draw(&mut body, frame, total, y);
        }
        _ = writeln!(body, "</g>");
        y += ROW * frames.iter().map(|f| f.depth + 1).max().unwrap_or(0) + 8;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" class="flame" width="100%" height="{y}" aria-label="{}">
<style>{palette}{STYLE}</style>
<rect class="paper" width="100%" height="100%"/>
{body}<script><![CDATA[{SCRIPT}]]></script>
</svg>
"#,
        escape(title),
        palette = palette(),
    )
}

/// Lists the causes, however thin their frames, and returns the height taken.
fn legend(svg: &mut String, frames: &[Frame], top: usize) -> usize {
    let causes = frames.iter().enumerate().filter(|(_, f)| f.depth == 1);
    let mut rows = 0;
    for (at, (index, frame)) in causes.enumerate() {
        let x = (at % LEGEND_COLUMNS) as f64 * 100.0 / LEGEND_COLUMNS as f64;
        rows = at / LEGEND_COLUMNS + 1;
        _ = writeln!(
            svg,
            r#"<svg class="key {}" x="{x:.2}%" y="{}" width="16%" height="{LINE}" data-frame="{index}"><rect x="10" y="3" width="11" height="11" rx="2"/><text x="26" y="13">{} {}</text></svg>"#,
            class(frame),
            top + (rows - 1) * LINE,
            escape(&frame.name.to_string()),
            units::nanos(frame.ns),
        );
    }
    rows * LINE
}

fn draw(svg: &mut String, frame: &Frame, total: u64, top: usize) {
    let name = frame.name.to_string();
    // The top levels are causes and process names, and a process name may end in the suffix too.
    let in_kernel = name.strip_suffix(KERNEL_SUFFIX).filter(|_| frame.depth > 2);
    let percent = |ns| units::share(ns, total) * 100.0;
    let width = percent(frame.ns);
    _ = writeln!(
        svg,
        r#"<svg class="{}{}{}" x="{:.4}%" y="{}" width="{width:.4}%" height="{ROW}" data-start="{}" data-ns="{}"><title>{name} ({}, {width:.2}%)</title><rect width="100%" height="100%"/><text x="4" y="13">{name}</text></svg>"#,
        class(frame),
        if in_kernel.is_some() { " kernel" } else { "" },
        if width < NARROW { " narrow" } else { "" },
        percent(frame.start_ns),
        top + frame.depth * ROW,
        frame.start_ns,
        frame.ns,
        units::nanos(frame.ns),
        name = escape(in_kernel.unwrap_or(&name)),
    );
}

fn class(frame: &Frame) -> &'static str {
    frame.cause.map_or("all", Cause::key)
}

/// Text as it may stand in an element or a quoted attribute, of XML or HTML.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            // XML has no way to write the last two.
            c if Name::is_unsafe(c) || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                escaped.extend(c.escape_default());
            }
            c => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stacks(folded: &[(&str, u64)]) -> Vec<FoldedStack> {
        let stack = |(frames, ns): &(&str, u64)| FoldedStack {
            frames: frames.split(';').map(Name::new).collect(),
            ns: *ns,
        };
        folded.iter().map(stack).collect()
    }

    #[test]
    fn a_long_wait_shows_beside_any_amount_of_other_time() {
        let stacks = stacks(&[
            ("futex;a;parked", 1_000_000_000_000_000),
            ("futex;a;long", 3_000_000_000),
            ("futex;a;blip", 1_000),
            ("disk_io;a;only_read", 1_000),
        ]);
        let svg = render_folded(&stacks, Side::OffCpu, "", &[]);
        assert!(svg.contains("<title>long (3.00 s") && svg.contains("<title>only_read"));
        assert!(!svg.contains("blip"));
    }

    #[test]
    fn children_lie_side_by_side_inside_their_parent_with_idle_last() {
        let stacks = stacks(&[("idle;a", 50), ("futex;a;y", 20), ("futex;a;x", 10)]);
        let place = |f: &Frame| format!("{}@{}:{}+{}", f.name, f.depth, f.start_ns, f.ns);
        let places: Vec<_> = layout::frames(&stacks).iter().map(place).collect();
        assert_eq!(
            places.join(" "),
            "all@0:0+80 futex@1:0+30 a@2:0+30 y@3:0+20 x@3:20+10 idle@1:30+50 a@2:30+50"
        );
    }

    #[test]
    fn an_empty_graph_says_so_and_its_title_stays_text() {
        let svg = render(&Stacks::default(), Side::OffCpu, "\"<b>&\u{ffff}\0");
        assert!(svg.contains("No thread left the CPU") && !svg.contains("NaN"));
        assert!(svg.contains(r" &quot;&lt;b&gt;&amp;\u{ffff}\u{0}<"));
    }
}
