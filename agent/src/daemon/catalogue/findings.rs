//! Metrics of a group's current findings.

use pagestall_diagnose::Reason;
use pagestall_model::{Pod, seconds};

use super::family::{Family, gauge};
use crate::daemon::series::Detail;
use crate::daemon::totals::{EndingView, FindingView, GroupView};

type Of = GroupView;

pub const FINDINGS: &[Family<Of>] = &[
    gauge::<Of>(
        "pagestall_finding",
        "1 while a finding holds for the group, judged over the last 10 to 15 seconds. Absent otherwise.",
        |group, out| {
            for kind in group.findings.keys() {
                out.add([kind.key()], 1u64);
            }
        },
    )
    .by(&["kind"])
    .from(Detail::Least),
    gauge::<Of>(
        "pagestall_finding_reason",
        "1 for the reason of each current finding that has one.",
        |group, out| {
            for (kind, reason) in &group.reasons {
                out.add([kind.key(), reason.key()], 1u64);
            }
        },
    )
    .by(&["kind", "reason"])
    .from(Detail::Least),
    gauge::<Of>(
        "pagestall_finding_lost_threads",
        "Thread seconds that the finding costs the group each second.",
        |group, out| {
            for (kind, threads) in &group.findings {
                out.add([kind.key()], *threads);
            }
        },
    )
    .by(&["kind"])
    .from(Detail::Least),
    gauge::<Of>(
        "pagestall_finding_culprit",
        "1 while a finding blames the group for another process's stalls. Absent otherwise.",
        |group, out| {
            for kind in &group.blamed_for {
                out.add([kind.key()], 1u64);
            }
        },
    )
    .by(&["kind"])
    .from(Detail::Least),
];

pub const ENDINGS: &[Family<EndingView>] = &[gauge::<EndingView>(
    "pagestall_killed_timestamp_seconds",
    "When a process of the group was last killed or restarted. It is present for 15 minutes, and has no `pid` label.",
    |times, out| times.iter().for_each(|(reason, at)| out.add([reason.key()], seconds(*at))),
)
.by(&["reason"])];

pub const RECENT: &[Family<FindingView>] = &[gauge::<FindingView>(
    "pagestall_finding_info",
    "1, with what a finding is about, who is to blame, and the link to its report. A group has one for each kind, until 15 minutes after the finding, without a `pid` label. Only a trusted client gets `subject`.",
    |FindingView { incident, url }, out| {
        let (finding, culprit) = (&incident.finding, incident.culprit.as_ref());
        let [namespace, pod, _] = Pod::keys(culprit.and_then(|it| it.pod.as_ref())).map(|it| it.1);
        let [name, namespace, pod] = [culprit.map(|it| &it.name), namespace, pod].map(|it| it.map(ToString::to_string));
        let labels = [
            Some(finding.kind.key().to_owned()),
            finding.reason.map(Reason::key).map(str::to_owned),
            incident.subject().filter(|_| out.has_subjects),
            name,
            namespace,
            pod,
            Some(url.clone()),
        ];
        out.add(labels.map(Option::unwrap_or_default), 1u64);
    },
)
.by(&["kind", "reason", "subject", "culprit", "culprit_namespace", "culprit_pod", "url"])];
