# promtool test rules dashboards/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 15s
tests:
  - name: each finding fires its own alert once it has lasted, and only for its reasons
    interval: 1m
    input_series:
      - {series: 'pagestall_finding{kind="page_cache_thrash"}', values: 1x20}
      - {series: 'pagestall_finding{kind="slow_requests"}', values: 1x20}
      - {series: 'pagestall_finding{kind="slow_dependency"}', values: 1x20}
      - {series: 'pagestall_finding{kind="memory_throttled"}', values: 1x20}
      - {series: 'pagestall_finding{kind="fault_convoy"}', values: 1x20}
      - {series: 'pagestall_finding{kind="mmap_lock_contention"}', values: 1x20}
      - {series: 'pagestall_finding{kind="write_stall"}', values: 1x20}
      - {series: 'pagestall_finding{kind="executor_stall"}', values: 1x20}
      - {series: 'pagestall_finding{kind="paused"}', values: 1x20}
      - {series: 'pagestall_finding{kind="read_amplification"}', values: 1x20}
      - {series: 'pagestall_finding{kind="page_cache_contention"}', values: 1x20}
      - {series: 'pagestall_finding{kind="file_fault_storm"}', values: 1x20}
      - {series: 'pagestall_finding{kind="anon_fault_storm"}', values: 1x20}
      - {series: 'pagestall_finding{kind="garbage_collection"}', values: 1x20}
      - {series: 'pagestall_finding{kind="spill"}', values: 1x20}
      - {series: 'pagestall_finding{kind="engine_cache_misses"}', values: 1x20}
      - {series: 'pagestall_finding{kind="dirty_throttling"}', values: 1x20}
      - {series: 'pagestall_finding{kind="lock_contention"}', values: 1x20}
      - {series: 'pagestall_finding{kind="blocked_output"}', values: 1x20}
      - {series: 'pagestall_finding{kind="cpu_starved"}', values: 1x20}
      - {series: 'pagestall_finding{kind="cold_file_faults"}', values: 1x20}
      - {series: 'pagestall_finding{kind="noisy_neighbour"}', values: 1x20}
      - {series: 'pagestall_finding{kind="disk_bound"}', values: 1x20}
      - {series: 'pagestall_finding_reason{kind="anon_fault_storm", reason="swap"}', values: 1x20}
      - {series: 'pagestall_finding_reason{kind="cold_file_faults", reason="no_readahead"}', values: 1x20}
      - {series: 'pagestall_finding_reason{kind="page_cache_thrash", reason="shared_memory"}', values: 1x20}
      - {series: 'pagestall_finding_reason{kind="disk_bound", reason="io_limit"}', values: 1x20}
      - {series: 'pagestall_finding_reason{name="batch", kind="disk_bound", reason="device"}', values: 1x20}
      - {series: 'pagestall_finding_culprit{kind="noisy_neighbour"}', values: 1x20}
    promql_expr_test:
      - expr: &newly_firing sum without (alertstate) (ALERTS{alertstate="firing"} unless ALERTS offset 15s)
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PagestallPageCacheThrash", kind="page_cache_thrash", severity="critical"}', value: 1}
          - {labels: '{alertname="PagestallSlowRequests", kind="slow_requests", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallSlowRequests", kind="slow_dependency", severity="warning"}', value: 1}
      - expr: *newly_firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PagestallNoisyNeighbour", kind="noisy_neighbour", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallMemoryThrottled", kind="memory_throttled", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallSwapping", kind="anon_fault_storm", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallFaultConvoy", kind="fault_convoy", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallFaultConvoy", kind="mmap_lock_contention", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallWriteStall", kind="write_stall", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallExecutorStall", kind="executor_stall", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallPaused", kind="paused", severity="warning"}', value: 1}
      - expr: *newly_firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PagestallWastedReads", kind="read_amplification", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallWastedReads", kind="cold_file_faults", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallFaultStorm", kind="page_cache_contention", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallFaultStorm", kind="file_fault_storm", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallFaultStorm", kind="anon_fault_storm", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallWastedCpu", kind="garbage_collection", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallWastedCpu", kind="spill", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallWastedCpu", kind="engine_cache_misses", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallDirtyThrottling", kind="dirty_throttling", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallLockContention", kind="lock_contention", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallBlockedOutput", kind="blocked_output", severity="warning"}', value: 1}
      - expr: *newly_firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PagestallDiskBound", kind="disk_bound", severity="warning"}', value: 1}
          - {labels: '{alertname="PagestallCpuStarved", kind="cpu_starved", severity="info"}', value: 1}
      - {expr: count(ALERTS), eval_time: 20m, exp_samples: [{labels: '{}', value: 24}]}

  - name: bursts fire one unbroken alert, and short stalls none
    interval: 15s
    input_series:
      # 105 s of every 120.
      - series: 'pagestall_finding{name="mostly", kind="page_cache_thrash"}'
        values: 1x6 stale 1x6 stale 1x6 stale 1x6 stale 1x6 stale 1x6 stale 1x6 stale 1x6 stale
      # 30 s of every 8 minutes.
      - series: 'pagestall_finding{name="seldom", kind="page_cache_thrash"}'
        values: 1 1 stale _x29 1 1 stale _x29 1 1 stale _x29 1 1 stale _x29 1 1 stale _x29 1 1 stale _x29 1 1 stale
      - series: 'pagestall_finding{name="once", kind="page_cache_thrash"}'
        values: 1x6 stale
      - series: 'pagestall_finding{name="an hour apart", kind="page_cache_thrash"}'
        values: 1x6 stale _x240 1x6 stale
    promql_expr_test:
      - expr: sum by (name) (count_over_time(ALERTS[70m])) * 15 / 60
        eval_time: 70m
        exp_samples:
          # In minutes: from 2:15 and 32:00, until ten minutes after the last burst.
          - {labels: '{name="mostly"}', value: 23.5}
          - {labels: '{name="seldom"}', value: 26.5}

  - name: an alert tells the whole finding, and stays the same alert as that changes
    interval: 1m
    external_labels: {grafana_url: "https://graphs.test", docs_url: "https://wiki.test/pagestall"}
    input_series:
      - series: 'pagestall_finding{instance="a:1", node="a", namespace="shop", pod="db-0", container="db", name="pg", cgroup="/q", kind="lock_contention"}'
        values: 1x20
      - series: 'pagestall_finding_info{instance="a:1", name="pg", cgroup="/q", kind="lock_contention", url="http://a/1"}'
        values: 1x10 stale
      - series: 'pagestall_finding_info{instance="a:1", name="pg", cgroup="/q", kind="lock_contention", reason="file_lock", subject="/data/lock", culprit="dump", culprit_namespace="ops", culprit_pod="backup-1", url="http://a/2?from=1&to=2"}'
        values: _x11 1x9
      - series: 'pagestall_finding_info{instance="a:1", name="pg", cgroup="/q", kind="cpu_starved", url="http://a/other-kind"}'
        values: 1x20
      - series: 'pagestall_finding_info{instance="0:1", name="pg", cgroup="/q", kind="lock_contention", url="http://other-host"}'
        values: 1x20
    alert_rule_test:
      - alertname: PagestallLockContention
        eval_time: 10m
        exp_alerts:
          - exp_labels: &waiter {severity: warning, instance: "a:1", node: a, namespace: shop, pod: db-0, container: db, name: pg, cgroup: /q, kind: lock_contention}
            exp_annotations:
              summary: Threads wait for a lock.
              description: "pg in shop/db-0 (container db) on a waits for a lock. Finding: lock_contention."
              report_url: http://a/1
              dashboard_url: https://graphs.test/d/pagestall-process?var-instance=a%3A1&var-name=pg&var-cgroup=%2Fq
              runbook_url: https://wiki.test/pagestall/runbook.md#pagestalllockcontention
      - alertname: PagestallLockContention
        eval_time: 11m
        exp_alerts:
          - exp_labels: *waiter
            exp_annotations:
              summary: Threads wait for a lock.
              description: "pg in shop/db-0 (container db) on a waits for a lock. Finding: lock_contention (file_lock). Subject: /data/lock. Culprit: dump in ops/backup-1."
              report_url: http://a/2?from=1&to=2
              dashboard_url: https://graphs.test/d/pagestall-process?var-instance=a%3A1&var-name=pg&var-cgroup=%2Fq
              runbook_url: https://wiki.test/pagestall/runbook.md#pagestalllockcontention

  - name: a change of reason neither restarts an alert nor makes a second one
    interval: 1m
    input_series:
      - {series: 'pagestall_finding_reason{kind="disk_bound", reason="sync"}', values: 1x7 stale _x8 1x3}
      - {series: 'pagestall_finding_reason{kind="disk_bound", reason="io_limit"}', values: _x8 1x8 stale}
    promql_expr_test:
      - expr: count_over_time(ALERTS[20m])
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PagestallDiskBound", alertstate="firing", kind="disk_bound", severity="warning"}', value: 21}

  - name: hostile names stay text in queries, templates and links
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="\"} or {{1}}\\n", cgroup="/%s&x=#", kind="page_cache_thrash"}'
        values: 1x5
      - series: 'pagestall_finding_info{instance="a", name="\"} or {{1}}\\n", cgroup="/%s&x=#", kind="page_cache_thrash", subject="{{ query \"up\" }}", culprit="$1", url="http://a/1"}'
        values: 1x5
    alert_rule_test:
      - alertname: PagestallPageCacheThrash
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, name: '"} or {{1}}\n', cgroup: "/%s&x=#", kind: page_cache_thrash}
            exp_annotations:
              summary: A process's page cache is thrashing.
              description: '"} or {{1}}\n in /%s&x=# on a keeps refaulting (rereading pages that were just evicted). Finding: page_cache_thrash. Subject: {{ query "up" }}. Culprit: $1.'
              report_url: http://a/1
              dashboard_url: http://grafana.example/d/pagestall-process?var-instance=a&var-name=%22%7D+or+%7B%7B1%7D%7D%5Cn&var-cgroup=%2F%25s%26x%3D%23
              runbook_url: http://docs.example/runbook.md#pagestallpagecachethrash

  - name: little headroom fires only for a cgroup that reads, also across a restart of the daemon
    interval: 1m
    input_series:
      - series: 'pagestall_cgroup_cache_room_per_thread_bytes{instance="a", cgroup="/q"}'
        values: 2097152x40
      - series: 'pagestall_page_cache_inserted_bytes_total{instance="a", name="db", cgroup="/q"}'
        values: 0+600000000x6 0+600000000x33
      - series: 'pagestall_cgroup_cache_room_per_thread_bytes{instance="a", cgroup="/still"}'
        values: 2097152x20
      - series: 'pagestall_page_cache_inserted_bytes_total{instance="a", name="db", cgroup="/still"}'
        values: 9000000000x6 0x13
      - series: 'pagestall_cgroup_cache_room_per_thread_bytes{instance="a", cgroup="/roomy"}'
        values: 900000000x20
      - series: 'pagestall_page_cache_inserted_bytes_total{instance="a", name="db", cgroup="/roomy"}'
        values: 0+600000000x20
      - series: 'pagestall_build_info{instance="a", url="http://a"}'
        values: 1x40
      - series: 'pagestall_record_bytes{instance="a"}'
        values: 1x40
    alert_rule_test:
      - {alertname: PagestallCacheHeadroomLow, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallCacheHeadroomLow
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /q}
            exp_annotations:
              summary: A cgroup that reads files has little memory left for the page cache.
              description: /q on a has 2MiB left for the page cache per busy thread.
              report_url: http://a/report?from=120&to=1920&cgroup=%2Fq
              dashboard_url: http://grafana.example/d/pagestall-process?var-instance=a&var-cgroup=%2Fq
              runbook_url: http://docs.example/runbook.md#pagestallcacheheadroomlow

  - name: a kill fires at once and for ten minutes, and a restart does not page
    interval: 1m
    input_series:
      - series: 'pagestall_killed_timestamp_seconds{instance="a", name="db", cgroup="/q", reason="out_of_memory"}'
        values: _ _ 100x14
      - series: 'pagestall_killed_timestamp_seconds{instance="a", name="web", cgroup="/q", reason="restarted"}'
        values: _ _ 100x14
      - series: 'pagestall_finding_info{instance="a", name="db", cgroup="/q", kind="killed", reason="out_of_memory", url="http://a/killed"}'
        values: _ _ 1x14
    alert_rule_test:
      - alertname: PagestallKilled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, name: db, cgroup: /q, reason: out_of_memory}
            exp_annotations:
              summary: A process was killed.
              description: "db in /q on a was killed. Finding: killed (out_of_memory)."
              report_url: http://a/killed
              dashboard_url: http://grafana.example/d/pagestall-process?var-instance=a&var-name=db&var-cgroup=%2Fq
              runbook_url: http://docs.example/runbook.md#pagestallkilled
      - alertname: PagestallRestarted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, name: web, cgroup: /q, reason: restarted}
            exp_annotations:
              summary: A server was restarted.
              description: "web in /q on a ended and was started again."
              report_url: ""
              dashboard_url: http://grafana.example/d/pagestall-process?var-instance=a&var-name=web&var-cgroup=%2Fq
              runbook_url: http://docs.example/runbook.md#pagestallrestarted
      - {alertname: PagestallKilled, eval_time: 12m, exp_alerts: []}
      - {alertname: PagestallRestarted, eval_time: 12m, exp_alerts: []}

  - name: the fitting size is told only for a cgroup that thrashes
    interval: 1m
    input_series:
      - series: 'pagestall_cgroup_memory_fit_bytes{instance="a", cgroup="/q", limited_by="/q", at_least="false"}'
        values: 10737418240x10
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="page_cache_thrash"}'
        values: 1x10
      - series: 'pagestall_cgroup_memory_fit_bytes{instance="a", cgroup="/calm", limited_by="/calm", at_least="false"}'
        values: 10737418240x10
      - series: 'pagestall_finding_info{instance="a", name="db", cgroup="/q", kind="page_cache_thrash", subject="/data/t", url="http://a/thrash"}'
        values: 1x10
    alert_rule_test:
      - {alertname: PagestallMemoryTooSmall, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallMemoryTooSmall
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, cgroup: /q}
            exp_annotations:
              summary: More memory would end a thrash.
              description: "/q on a needs a limit of about 11GiB. Finding: page_cache_thrash. Subject: /data/t."
              report_url: http://a/thrash
              dashboard_url: http://grafana.example/d/pagestall-process?var-instance=a&var-cgroup=%2Fq
              runbook_url: http://docs.example/runbook.md#pagestallmemorytoosmall

  - name: the neighbour is named, with its victim
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="noisy_neighbour"}'
        values: 1x10
      - series: 'pagestall_finding_culprit{instance="a", name="backup", cgroup="/q", kind="noisy_neighbour"}'
        values: 1x10
      - series: 'pagestall_finding_info{instance="a", namespace="shop", pod="db-0", name="db", cgroup="/q", kind="noisy_neighbour", culprit="backup", url="http://a/victim"}'
        values: 1x10
    alert_rule_test:
      - {alertname: PagestallNoisyNeighbour, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallNoisyNeighbour
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: backup, cgroup: /q, kind: noisy_neighbour}
            exp_annotations:
              summary: A process is evicting another's pages from the page cache.
              description: "backup in /q on a evicts the pages of others. Victim: db in shop/db-0."
              report_url: http://a/victim
              dashboard_url: http://grafana.example/d/pagestall-process?var-instance=a&var-name=backup&var-cgroup=%2Fq
              runbook_url: http://docs.example/runbook.md#pagestallnoisyneighbour

  - name: a daemon that stays down fires; a restart or another job does not
    interval: 1m
    input_series:
      - series: 'up{job="pagestall", instance="a"}'
        values: 0x10
      - series: 'up{job="pagestall", instance="b"}'
        values: 1 1 1 1 0 0 1 1
      - series: 'up{job="node", instance="a"}'
        values: 0x10
    alert_rule_test:
      - {alertname: PagestallDown, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: pagestall, instance: a}
            exp_annotations:
              summary: A pagestall daemon cannot be scraped.
              description: a serves no metrics, so no other alert covers it.
              dashboard_url: http://grafana.example/d/pagestall-fleet?var-instance=a
              runbook_url: http://docs.example/runbook.md#pagestalldown

  - name: steady losses fire; old losses and a counter reset do not
    interval: 1m
    input_series:
      - series: 'pagestall_lost_events_total{instance="a", kind="exits"}'
        values: 0+600x30
      - series: 'pagestall_lost_events_total{instance="b", kind="exits"}'
        values: 90000x10 0x19
      - series: 'pagestall_lost_events_total{instance="a", kind="switches"}'
        values: 0+600x30
      - series: 'pagestall_lost_events_total{instance="a", kind="recursion"}'
        values: 0+600x30
    alert_rule_test:
      - {alertname: PagestallLosingEvents, eval_time: 14m, exp_alerts: []}
      - alertname: PagestallLosingEvents
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: exits}
            exp_annotations:
              summary: A pagestall daemon is losing events.
              description: a loses exits events, so its figures are too low.
              dashboard_url: http://grafana.example/d/pagestall-fleet?var-instance=a
              runbook_url: http://docs.example/runbook.md#pagestalllosingevents

  - name: a recorder that keeps failing fires; one slow write or one failed profile does not
    interval: 1m
    input_series:
      - series: 'pagestall_record_dropped_ticks_total{instance="a"}'
        values: 0+60x20
      - series: 'pagestall_record_dropped_ticks_total{instance="b"}'
        values: 0x8 5x12
      - series: 'pagestall_record_failed_looks_total{instance="a"}'
        values: 0x8 3x12
      - series: 'pagestall_record_failed_looks_total{instance="b"}'
        values: 0x8 1x12
    alert_rule_test:
      - {alertname: PagestallNotRecording, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallNotRecording
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A pagestall daemon cannot write its record.
              description: a drops windows, so there will be no report on this time.
              dashboard_url: http://grafana.example/d/pagestall-fleet?var-instance=a
              runbook_url: http://docs.example/runbook.md#pagestallnotrecording
      - {alertname: PagestallProfilesFail, eval_time: 7m, exp_alerts: []}
      - alertname: PagestallProfilesFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A pagestall daemon's triggered profiles fail.
              description: a will report its incidents without files and functions.
              dashboard_url: http://grafana.example/d/pagestall-fleet?var-instance=a
              runbook_url: http://docs.example/runbook.md#pagestallprofilesfail

  - name: samplers that are off fire one alert; function probes that are off do not
    interval: 1m
    input_series:
      - series: 'pagestall_hook_up{job="pagestall", instance="a", hook="sample"}'
        values: 0x20
      - series: 'pagestall_hook_up{job="pagestall", instance="c", hook="sample"}'
        values: 0x20
      - series: 'pagestall_hook_up{job="pagestall", instance="b", hook="sample"}'
        values: 1x20
      - series: 'pagestall_hook_up{job="pagestall", instance="b", hook="fault_entry"}'
        values: 0x20
    alert_rule_test:
      - {alertname: PagestallNoCpuSplit, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallNoCpuSplit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: pagestall}
            exp_annotations:
              summary: pagestall cannot sample the CPUs.
              description: Fault storms and page-cache contention cannot be seen on 2 of the hosts.
              dashboard_url: http://grafana.example/d/pagestall-fleet?var-job=pagestall
              runbook_url: http://docs.example/runbook.md#pagestallnocpusplit

  - name: work in the overflow group fires; idle time there does not
    interval: 1m
    input_series:
      - series: 'pagestall_thread_seconds_total{instance="a", name="(overflow group)", cause="on_cpu"}'
        values: 0+120x40
      - series: 'pagestall_thread_seconds_total{instance="b", name="(overflow group)", cause="idle"}'
        values: 0+6000x40
      - series: 'pagestall_thread_seconds_total{instance="b", name="db", cause="on_cpu"}'
        values: 0+120x40
    alert_rule_test:
      - {alertname: PagestallOverflowBusy, eval_time: 29m, exp_alerts: []}
      - alertname: PagestallOverflowBusy
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: Busy processes have no series of their own.
              description: a has 2 active threads, not counting futex waits, in the overflow group.
              dashboard_url: http://grafana.example/d/pagestall-fleet?var-instance=a
              runbook_url: http://docs.example/runbook.md#pagestalloverflowbusy
