//! The `doctor` command, which finds out what this host allows by trying it.

mod checks;

use pagestall_model::{Figure, Hook, Name, Sources};
use pagestall_view::text::page::Page;
use pagestall_view::text::wrap::Names;
use serde_json::{Map, Value, json};

use self::checks::Check;
use crate::observe::host::Root;
use crate::observe::probes::{Options, Probes};

pub struct Examination {
    kernel: String,
    /// The first is whether the probes load.
    checks: Vec<Check>,
    hooks: Vec<Hook>,
    sources: Sources,
    /// The path of `--btf`, which the text must keep whole.
    names: Names,
}

pub fn examine(options: Options) -> Examination {
    let mut names = Names::default();
    (options.tuning.btf.iter()).for_each(|it| names.add(&Name::from_os(it)));
    let tried = Probes::start(options).and_then(|probes| Ok((probes.hooks(), probes.snapshot()?)));
    let loaded = match &tried {
        Ok(_) => Check::passed(
            "probes",
            "the eBPF programs load, so `attribute` and `daemon` can run",
        ),
        Err(error) => Check::failed(
            "probes",
            "the eBPF programs do not load",
            format!("{error:#}"),
        ),
    };
    let mut checks = vec![loaded];
    checks.extend(checks::of_host(&Root::default()));
    let (hooks, window) = tried.unwrap_or_default();
    if !hooks.is_empty() {
        checks.extend(checks::of_kernel(&window));
    }
    let system = rustix::system::uname();
    Examination {
        kernel: format!(
            "{} {}",
            system.release().to_string_lossy(),
            system.machine().to_string_lossy()
        ),
        checks,
        hooks,
        sources: window.sources,
        names,
    }
}

impl Examination {
    pub fn can_attribute(&self) -> bool {
        self.checks[0].remedy.is_none()
    }

    pub fn text(&self) -> String {
        let mut page = Page::keeping(self.names.clone());
        page.line(&format!("Linux {}", self.kernel));
        page.gap();
        let mark = |fine: bool| if fine { "ok" } else { "no" };
        for check in &self.checks {
            let remedy = check
                .remedy
                .as_ref()
                .map(|remedy| format!(": {remedy}"))
                .unwrap_or_default();
            page.indented(
                &format!("{}  {:<18}", mark(check.remedy.is_none()), check.name),
                &format!("{}{remedy}", check.found),
            );
        }
        if self.hooks.is_empty() {
            return page.finish();
        }
        page.gap();
        page.line("Figures");
        for (figure, source) in &self.sources.origins {
            let missing = format!(
                "n/a: {}",
                self.sources.why_missing(*figure).unwrap_or_default()
            );
            let from = source
                .key()
                .map_or(missing, |key| format!("from {}", key.replace('_', " ")));
            page.indented(
                &format!("{}  {:<30}", mark(source.key().is_some()), figure.key()),
                &from,
            );
        }
        page.gap();
        page.line("Hooks");
        let mut by_state = std::collections::BTreeMap::<_, Vec<_>>::new();
        for hook in &self.hooks {
            by_state
                .entry(hook.off.as_deref())
                .or_default()
                .push(hook.name);
        }
        for (off, names) in by_state {
            let why = off.map(|reason| format!(": {reason}")).unwrap_or_default();
            page.indented(
                if off.is_some() { "off " } else { "on  " },
                &format!("{}{why}", names.join(", ")),
            );
        }
        page.finish()
    }

    pub fn json(&self) -> Value {
        let check = |check: &Check| json!({"name": check.name, "ok": check.remedy.is_none(), "found": check.found, "remedy": check.remedy});
        let hook = |hook: &Hook| {
            json!({
                "name": hook.name, "point": hook.point, "function_probe": hook.function_probe,
                "attached": hook.off.is_none(), "reason": hook.off,
            })
        };
        let figure = |figure: Figure| {
            let source = self
                .sources
                .origins
                .get(&figure)
                .and_then(|source| source.key());
            (
                figure.key().to_owned(),
                json!({"source": source, "reason": self.sources.why_missing(figure)}),
            )
        };
        json!({
            "schema": 1,
            "ok": self.can_attribute(),
            "kernel": self.kernel,
            "checks": self.checks.iter().map(check).collect::<Value>(),
            "figures": Figure::ALL.into_iter().map(figure).collect::<Map<_, _>>(),
            "hooks": self.hooks.iter().map(hook).collect::<Value>(),
        })
    }
}
