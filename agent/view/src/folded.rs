//! Stacks in the folded format that flame-graph tools read: `frame;frame;… microseconds`.

use pagestall_model::Name;

use super::summary::FoldedStack;

pub fn render(stacks: &[FoldedStack]) -> String {
    let mut text = String::new();
    for stack in stacks {
        let micros = stack.ns.saturating_add(500) / 1000;
        if micros > 0 {
            let frames: Vec<_> = stack.frames.iter().map(frame).collect();
            text += &format!("{} {micros}\n", frames.join(";"));
        }
    }
    text
}

fn frame(name: &Name) -> String {
    match name.bytes() {
        [] => "[unnamed]".to_owned(),
        _ => name.to_string().replace(';', r"\x3b"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_add_frames_or_lines() {
        let stack = |ns| FoldedStack {
            frames: ["idle", "a;b 1\nc", ""].map(Name::new).into(),
            ns,
        };
        let stacks = [stack(2_600), stack(400)];
        assert_eq!(render(&stacks), "idle;a\\x3bb 1\\nc;[unnamed] 3\n");
    }
}
