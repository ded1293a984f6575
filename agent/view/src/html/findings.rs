//! The findings and the incidents.

use pagestall_diagnose::{Finding, Incident};
use pagestall_model::{Name, units};
use serde_json::{Value, json};

use super::some_of;
use crate::summary::{Found, LookBack, culprit_words, incident_words, report_link};

const MAX_INCIDENTS: usize = 30;

/// The worst finding of each kind and reason, with the others of that kind and reason.
pub fn grouped(findings: &[Found]) -> Value {
    let mut groups: Vec<(&Found, Vec<&Found>)> = Vec::new();
    let key = |it: &Found| (it.finding.kind, it.finding.reason);
    for found in findings {
        match groups.iter_mut().find(|it| key(it.0) == key(found)) {
            Some((_, similar)) => similar.push(found),
            None => groups.push((found, Vec::new())),
        }
    }
    Value::from_iter(groups.into_iter().map(|(worst, similar)| {
        let names = similar.iter().filter_map(|it| it.sufferers.first());
        let about = format!(
            "{}, with {} lost, in {}",
            units::plural(similar.len(), "similar finding", "similar findings"),
            units::seconds(similar.iter().map(|it| it.finding.seconds_lost).sum()),
            some_of(names.map(|it| it.name.to_string()).collect())
        );
        json!({"worst": found(worst), "about": about, "similar": Value::from_iter(similar.into_iter().map(found))})
    }))
}

pub fn incidents(look_back: &LookBack) -> Value {
    let incident = |it: &Incident| {
        let words = incident_words(it);
        let mut entry = entry(&it.finding, it.seconds_lost, &words[0], culprit_words(it));
        entry["from"] = it.span.ends()[0].to_the_second().to_string().into();
        entry["lasted"] = units::lasting(it.span.ns()).into();
        entry["who"] = words.join(", ").into();
        entry["command"] = look_back.command(it).into();
        entry["link"] = (look_back.is_served.then(|| report_link(it, it.period()))).into();
        entry
    };
    look_back
        .worst(MAX_INCIDENTS)
        .into_iter()
        .map(incident)
        .collect()
}

fn found(found: &Found) -> Value {
    let sufferers = some_of(found.sufferers.iter().map(ToString::to_string).collect());
    let culprit = found.culprit.as_ref().map(ToString::to_string);
    entry(
        &found.finding,
        found.finding.seconds_lost,
        &sufferers,
        culprit,
    )
}

fn entry(finding: &Finding, seconds_lost: f64, sufferers: &str, culprit: Option<String>) -> Value {
    json!({
        "kind": finding.title(),
        "lost": finding.at_ns.is_none().then(|| units::seconds(seconds_lost)),
        "subject": finding.subject.as_ref().map(Name::to_string),
        "sufferers": sufferers,
        "culprit": culprit,
        "summary": finding.summary,
        "evidence": finding.evidence,
        // Every second part is a command.
        "advice": match finding.advice.matches('`').count() % 2 {
            0 => finding.advice.split('`').collect(),
            _ => vec![finding.advice.as_str()],
        },
    })
}
