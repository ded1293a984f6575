# Generated from source/alerts.py. See docs/dashboards.md.
groups:
- name: pagestall-stalls
  interval: 15s
  rules:
  - alert: PagestallPageCacheThrash
    expr: pagestall_finding{kind="page_cache_thrash"} > 0 and count_over_time(pagestall_finding{kind="page_cache_thrash"}[1h:15s]) > 8
    keep_firing_for: 10m
    labels:
      severity: critical
    annotations:
      summary: A process's page cache is thrashing.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} keeps refaulting (rereading pages that were just evicted).{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallpagecachethrash'
  - alert: PagestallCacheHeadroomLow
    expr: pagestall_cgroup_cache_room_per_thread_bytes < 8 * 2^20 and on (job, instance, cgroup) sum by (job, instance, cgroup) (rate(pagestall_page_cache_inserted_bytes_total[5m])) > 2^20
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A cgroup that reads files has little memory left for the page cache.
      description: '{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} has {{ $value | humanize1024 }}B left for the page cache per busy thread.'
      report_url: '{{ with printf "pagestall_build_info{job=%q,instance=%q} and on (job, instance) pagestall_record_bytes" $labels.job $labels.instance | query }}{{ with (first .).Labels }}{{ .url }}/report?from={{ query "time() - 1800" | first | value | printf "%.0f" }}&to={{ query "time()" | first | value | printf "%.0f" }}&cgroup={{ urlquery $labels.cgroup }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallcacheheadroomlow'
  - alert: PagestallMemoryTooSmall
    expr: 1.1 * max without (limited_by, at_least) (pagestall_cgroup_memory_fit_bytes) and on (job, instance, cgroup) (pagestall_finding{kind="page_cache_thrash"} > 0 and count_over_time(pagestall_finding{kind="page_cache_thrash"}[1h:15s]) > 20)
    keep_firing_for: 10m
    labels:
      severity: info
    annotations:
      summary: More memory would end a thrash.
      description: '{{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} needs a limit of about {{ $value | humanize1024 }}B.{{ with printf "pagestall_finding_info{job=%q,instance=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.cgroup "page_cache_thrash" | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.cgroup "page_cache_thrash" | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallmemorytoosmall'
  - alert: PagestallNoisyNeighbour
    expr: pagestall_finding_culprit{kind="noisy_neighbour"} > 0 and count_over_time(pagestall_finding_culprit{kind="noisy_neighbour"}[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process is evicting another's pages from the page cache.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} evicts the pages of others.{{ with printf "pagestall_finding_info{job=%q,instance=%q,kind=%q,culprit=%q,culprit_namespace=%q,culprit_pod=%q}" $labels.job $labels.instance $labels.kind $labels.name $labels.namespace $labels.pod | query }}{{ with (first .).Labels }} Victim: {{ .name }} in {{ if .pod }}{{ .namespace }}/{{ .pod }}{{ with .container }} (container {{ . }}){{ end }}{{ else }}{{ .cgroup }}{{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,kind=%q,culprit=%q,culprit_namespace=%q,culprit_pod=%q}" $labels.job $labels.instance $labels.kind $labels.name $labels.namespace $labels.pod | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallnoisyneighbour'
  - alert: PagestallWastedReads
    expr: (pagestall_finding{kind="read_amplification"} or max without (reason) (pagestall_finding_reason{reason=~"readahead|no_readahead"})) > 0 and count_over_time((pagestall_finding{kind="read_amplification"} or max without (reason) (pagestall_finding_reason{reason=~"readahead|no_readahead"}))[1h:15s]) > 40
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: Readahead does not suit a process's reads.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} reads far more than it uses, or far too little at a time.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallwastedreads'
  - alert: PagestallMemoryThrottled
    expr: pagestall_finding{kind="memory_throttled"} > 0 and count_over_time(pagestall_finding{kind="memory_throttled"}[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process is throttled for exceeding memory.high.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} is being throttled because its cgroup is over memory.high.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallmemorythrottled'
  - alert: PagestallSwapping
    expr: max without (reason) (pagestall_finding_reason{reason="swap"}) > 0 and count_over_time(max without (reason) (pagestall_finding_reason{reason="swap"})[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process waits for swap.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} keeps reading its own memory back from swap.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallswapping'
  - alert: PagestallFaultStorm
    expr: pagestall_finding{kind=~"page_cache_contention|file_fault_storm|anon_fault_storm"} > 0 and count_over_time(pagestall_finding{kind=~"page_cache_contention|file_fault_storm|anon_fault_storm"}[1h:15s]) > 40
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: Page faults take much of a process's CPU time.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} spends much of its CPU time on page faults.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallfaultstorm'
  - alert: PagestallFaultConvoy
    expr: pagestall_finding{kind=~"fault_convoy|mmap_lock_contention"} > 0 and count_over_time(pagestall_finding{kind=~"fault_convoy|mmap_lock_contention"}[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: Threads queue up behind page faults.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} waits for a lock whose holder is in a page fault.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallfaultconvoy'
  - alert: PagestallWastedCpu
    expr: pagestall_finding{kind=~"garbage_collection|spill|engine_cache_misses"} > 0 and count_over_time(pagestall_finding{kind=~"garbage_collection|spill|engine_cache_misses"}[1h:15s]) > 40
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: An engine spends its time making up for too little memory.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} is busy making up for too little memory.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallwastedcpu'
  - alert: PagestallDiskBound
    expr: max without (reason) (pagestall_finding_reason{kind="disk_bound", reason!="device"}) > 0 and count_over_time(max without (reason) (pagestall_finding_reason{kind="disk_bound", reason!="device"})[1h:15s]) > 60
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process waits for storage, for a reason other than the device's speed.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} waits for storage.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestalldiskbound'
  - alert: PagestallDirtyThrottling
    expr: pagestall_finding{kind="dirty_throttling"} > 0 and count_over_time(pagestall_finding{kind="dirty_throttling"}[1h:15s]) > 40
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process writes faster than the disk can keep up.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} is throttled for dirtying too many pages.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestalldirtythrottling'
  - alert: PagestallWriteStall
    expr: pagestall_finding{kind="write_stall"} > 0 and count_over_time(pagestall_finding{kind="write_stall"}[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: An engine is stalling its own writes.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} delays writes until its flushes or compactions catch up.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallwritestall'
  - alert: PagestallExecutorStall
    expr: pagestall_finding{kind="executor_stall"} > 0 and count_over_time(pagestall_finding{kind="executor_stall"}[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: An async runtime's workers block on storage.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} has workers blocked in disk I/O or page faults.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallexecutorstall'
  - alert: PagestallCpuStarved
    expr: pagestall_finding{kind="cpu_starved"} > 0 and count_over_time(pagestall_finding{kind="cpu_starved"}[1h:15s]) > 60
    keep_firing_for: 10m
    labels:
      severity: info
    annotations:
      summary: A process waits for a CPU.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} spends much of its time in the run queue.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallcpustarved'
  - alert: PagestallLockContention
    expr: pagestall_finding{kind="lock_contention"} > 0 and count_over_time(pagestall_finding{kind="lock_contention"}[1h:15s]) > 40
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: Threads wait for a lock.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} waits for a lock.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestalllockcontention'
  - alert: PagestallBlockedOutput
    expr: pagestall_finding{kind="blocked_output"} > 0 and count_over_time(pagestall_finding{kind="blocked_output"}[1h:15s]) > 40
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process is blocked because its output is not being read.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} waits for space in a pipe or a socket.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallblockedoutput'
  - alert: PagestallPaused
    expr: pagestall_finding{kind="paused"} > 0 and count_over_time(pagestall_finding{kind="paused"}[1h:15s]) > 20
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: A process is frozen, stopped or held up by its forks.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} is paused.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallpaused'
  - alert: PagestallSlowRequests
    expr: pagestall_finding{kind=~"slow_requests|slow_dependency"} > 0 and count_over_time(pagestall_finding{kind=~"slow_requests|slow_dependency"}[1h:15s]) > 8
    keep_firing_for: 10m
    labels:
      severity: warning
    annotations:
      summary: Requests take far longer than usual.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} serves or makes requests that take far longer than usual.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup $labels.kind | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallslowrequests'
  - alert: PagestallKilled
    expr: time() - pagestall_killed_timestamp_seconds{reason!="restarted"} < 600
    labels:
      severity: critical
    annotations:
      summary: A process was killed.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} was killed.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup "killed" | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup "killed" | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallkilled'
  - alert: PagestallRestarted
    expr: time() - pagestall_killed_timestamp_seconds{reason="restarted"} < 600
    labels:
      severity: info
    annotations:
      summary: A server was restarted.
      description: '{{ $labels.name }} in {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} (container {{ . }}){{ end }}{{ else }}{{ $labels.cgroup }}{{ end }} on {{ or $labels.node $labels.instance }} ended and was started again.{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup "killed" | query }}{{ with (first .).Labels }} Finding: {{ .kind }}{{ with .reason }} ({{ . }}){{ end }}.{{ with .subject }} Subject: {{ . }}.{{ end }}{{ if .culprit }} Culprit: {{ .culprit }}{{ if .culprit_pod }} in {{ .culprit_namespace }}/{{ .culprit_pod }}{{ end }}.{{ end }}{{ end }}{{ end }}'
      report_url: '{{ with printf "pagestall_finding_info{job=%q,instance=%q,name=%q,cgroup=%q,kind=%q}" $labels.job $labels.instance $labels.name $labels.cgroup "killed" | query }}{{ with (first .).Labels }}{{ .url }}{{ end }}{{ end }}'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-process?var-instance={{ urlquery $labels.instance }}&var-name={{ urlquery $labels.name }}&var-cgroup={{ urlquery $labels.cgroup }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallrestarted'
- name: pagestall-daemon
  rules:
  - alert: PagestallDown
    expr: up{job=~".*pagestall.*"} == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A pagestall daemon cannot be scraped.
      description: '{{ $labels.instance }} serves no metrics, so no other alert covers it.'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-fleet?var-instance={{ urlquery $labels.instance }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestalldown'
  - alert: PagestallLosingEvents
    expr: rate(pagestall_lost_events_total{kind!~"recursion|switches"}[5m]) > 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A pagestall daemon is losing events.
      description: '{{ $labels.instance }} loses {{ $labels.kind }} events, so its figures are too low.'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-fleet?var-instance={{ urlquery $labels.instance }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestalllosingevents'
  - alert: PagestallNotRecording
    expr: rate(pagestall_record_dropped_ticks_total[5m]) > 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A pagestall daemon cannot write its record.
      description: '{{ $labels.instance }} drops windows, so there will be no report on this time.'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-fleet?var-instance={{ urlquery $labels.instance }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallnotrecording'
  - alert: PagestallProfilesFail
    expr: increase(pagestall_record_failed_looks_total[30m]) > 2
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A pagestall daemon's triggered profiles fail.
      description: '{{ $labels.instance }} will report its incidents without files and functions.'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-fleet?var-instance={{ urlquery $labels.instance }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallprofilesfail'
  - alert: PagestallOverflowBusy
    expr: sum by (job, instance) (rate(pagestall_thread_seconds_total{name="(overflow group)", cause!~"idle|futex"}[5m])) > 1
    for: 30m
    labels:
      severity: info
    annotations:
      summary: Busy processes have no series of their own.
      description: '{{ $labels.instance }} has {{ $value | humanize }} active threads, not counting futex waits, in the overflow group.'
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-fleet?var-instance={{ urlquery $labels.instance }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestalloverflowbusy'
  - alert: PagestallNoCpuSplit
    expr: count by (job) (max by (job, instance) (pagestall_hook_up{hook="sample"}) == 0)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: pagestall cannot sample the CPUs.
      description: Fault storms and page-cache contention cannot be seen on {{ $value }} of the hosts.
      dashboard_url: '{{ or $externalLabels.grafana_url "http://grafana.example" }}/d/pagestall-fleet?var-job={{ urlquery $labels.job }}'
      runbook_url: '{{ or $externalLabels.docs_url "http://docs.example" }}/runbook.md#pagestallnocpusplit'
