"""The templates of the alerts' descriptions and links.

A finding's reason, subject, culprit and report change while it lasts. As labels they would make a
new alert each time, so the templates look them up in pagestall_finding_info.
"""

GRAFANA = '{{ or $externalLabels.grafana_url "http://grafana.example" }}'
DOCS = '{{ or $externalLabels.docs_url "http://docs.example" }}'


def lookup(query: str, body: str, **labels: str) -> str:
    """Expands `body` on the labels of the first series that `query` finds on the alert's host.

    `query` has a %s for the matchers, whose values %q quotes, so that no name can become PromQL.
    """
    labels = {"job": "$labels.job", "instance": "$labels.instance"} | labels
    matchers = ",".join(f"{name}=%q" for name in labels)
    found = f'printf "{query % matchers}" {" ".join(labels.values())} | query'
    return "{{ with " + found + " }}{{ with (first .).Labels }}" + body + "{{ end }}{{ end }}"


def finding(body: str, **labels: str) -> str:
    return lookup("pagestall_finding_info{%s}", body, **labels)


def place(of: str) -> str:
    """The pod and container in the labels `of`, or else the cgroup."""
    text = (
        "{{ if @.pod }}{{ @.namespace }}/{{ @.pod }}"
        "{{ with @.container }} (container {{ . }}){{ end }}{{ else }}{{ @.cgroup }}{{ end }}"
    )
    return text.replace("@", of)


CGROUP = place("$labels") + " on {{ or $labels.node $labels.instance }}"
GROUP = "{{ $labels.name }} in " + CGROUP
SUBJECT = "{{ with .subject }} Subject: {{ . }}.{{ end }}"
DETAILS = (
    " Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}."
    + SUBJECT
    + "{{ if .culprit }} Culprit: {{ .culprit }}"
    "{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}"
)
VICTIM = " Victim: {{ .name }} in " + place("") + "." + SUBJECT


def recent_report() -> str:
    """The link to the last half hour of the alert's cgroup, if its daemon records."""
    times = "&".join(
        f'{key}={{{{ query "{time}" | first | value | printf "%.0f" }}}}'
        for key, time in (("from", "time() - 1800"), ("to", "time()"))
    )
    link = "{{ .url }}/report?" + times + "&cgroup={{ urlquery $labels.cgroup }}"
    return lookup("pagestall_build_info{%s} and on (job, instance) pagestall_record_bytes", link)


def dashboard(uid: str, *variables: str) -> str:
    chosen = "&".join(f"var-{it}={{{{ urlquery $labels.{it} }}}}" for it in variables)
    return f"{GRAFANA}/d/pagestall-{uid}?{chosen}"


def runbook(alert: str) -> str:
    return f"{DOCS}/runbook.md#{alert.lower()}"
