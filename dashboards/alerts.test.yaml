# promtool test rules dashboards/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: lasting thrash fires and resolves; a burst or a cold start does not fire
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="page_cache_thrash"}'
        values: 1x5 stale
      - series: 'pagestall_finding{instance="a", name="burst", cgroup="/q", kind="page_cache_thrash"}'
        values: 1 1 stale 1 1 stale
      - series: 'pagestall_finding{instance="a", name="cold", cgroup="/q", kind="cold_file_faults"}'
        values: 1x10
    alert_rule_test:
      - {alertname: PagestallPageCacheThrash, eval_time: 1m, exp_alerts: []}
      - alertname: PagestallPageCacheThrash
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, name: db, cgroup: /q, kind: page_cache_thrash}
            exp_annotations:
              summary: A process's page cache is thrashing.
              description: db in /q on a keeps refaulting (rereading pages that were just evicted).
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallpagecachethrash
      - {alertname: PagestallPageCacheThrash, eval_time: 6m, exp_alerts: []}

  - name: little headroom fires only for a cgroup that reads, also across a restart of the daemon
    interval: 1m
    input_series:
      - series: 'pagestall_cgroup_cache_room_per_thread_bytes{instance="a", cgroup="/q"}'
        values: 2097152x20
      - series: 'pagestall_page_cache_inserted_bytes_total{instance="a", name="db", cgroup="/q"}'
        values: 0+600000000x6 0+600000000x13
      - series: 'pagestall_cgroup_cache_room_per_thread_bytes{instance="a", cgroup="/still"}'
        values: 2097152x20
      - series: 'pagestall_page_cache_inserted_bytes_total{instance="a", name="db", cgroup="/still"}'
        values: 9000000000x6 0x13
      - series: 'pagestall_cgroup_cache_room_per_thread_bytes{instance="a", cgroup="/roomy"}'
        values: 900000000x20
      - series: 'pagestall_page_cache_inserted_bytes_total{instance="a", name="db", cgroup="/roomy"}'
        values: 0+600000000x20
    alert_rule_test:
      - {alertname: PagestallCacheHeadroomLow, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallCacheHeadroomLow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cgroup: /q}
            exp_annotations:
              summary: A cgroup that reads files has little memory left for the page cache.
              description: /q on a has 2MiB left for the page cache per busy thread.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallcacheheadroomlow

  - name: each finding fires its own alert once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="file_fault_storm"}'
        values: 1x20
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="fault_convoy"}'
        values: 1x20
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="executor_stall"}'
        values: 1x20
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="dirty_throttling"}'
        values: 1x20
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="cpu_starved"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallFaultStorm, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallFaultStorm
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: file_fault_storm}
            exp_annotations:
              summary: Page faults take much of a process's CPU time.
              description: db in /q on a has file_fault_storm.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallfaultstorm
      - {alertname: PagestallFaultConvoy, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallFaultConvoy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: fault_convoy}
            exp_annotations:
              summary: Threads queue up behind page faults.
              description: db in /q on a has fault_convoy.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallfaultconvoy
      - {alertname: PagestallExecutorStall, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallExecutorStall
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: executor_stall}
            exp_annotations:
              summary: An async runtime's workers block on storage.
              description: db in /q on a has workers blocked in disk I/O or page faults.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallexecutorstall
      - {alertname: PagestallDirtyThrottling, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallDirtyThrottling
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: dirty_throttling}
            exp_annotations:
              summary: A process writes faster than the disk can keep up.
              description: db in /q on a is throttled for dirtying too many pages.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestalldirtythrottling
      - {alertname: PagestallCpuStarved, eval_time: 14m, exp_alerts: []}
      - alertname: PagestallCpuStarved
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, name: db, cgroup: /q, kind: cpu_starved}
            exp_annotations:
              summary: A process waits for a CPU.
              description: db in /q on a spends much of its time in the run queue.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallcpustarved

  - name: PagestallLockContention fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="lock_contention", reason="inode"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallLockContention, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallLockContention
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: lock_contention, reason: inode}
            exp_annotations:
              summary: Threads wait for a lock.
              description: "db in /q on a waits for a lock of the kind inode."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestalllockcontention

  - name: PagestallBlockedOutput fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="blocked_output", reason="pipe"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallBlockedOutput, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallBlockedOutput
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: blocked_output, reason: pipe}
            exp_annotations:
              summary: A process is blocked because its output is not being read.
              description: "db in /q on a waits for space in a pipe."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallblockedoutput

  - name: PagestallWriteStall fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="write_stall"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallWriteStall, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallWriteStall
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: write_stall}
            exp_annotations:
              summary: An engine is stalling its own writes.
              description: "db in /q on a delays writes until its flushes or compactions catch up."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallwritestall

  - name: PagestallMemoryThrottled fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="memory_throttled"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallMemoryThrottled, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallMemoryThrottled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: memory_throttled}
            exp_annotations:
              summary: A process is throttled for exceeding memory.high.
              description: "db in /q on a is being throttled because its cgroup is over memory.high."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallmemorythrottled

  - name: PagestallPaused fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="paused", reason="frozen"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallPaused, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallPaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: paused, reason: frozen}
            exp_annotations:
              summary: A process is frozen, stopped or held up by its forks.
              description: "db in /q on a is paused (frozen)."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallpaused

  - name: a kill fires at once and for ten minutes, and a restart does not page
    interval: 1m
    input_series:
      - series: 'pagestall_killed_timestamp_seconds{instance="a", name="db", cgroup="/q", reason="out_of_memory"}'
        values: _ _ 100x14
      - series: 'pagestall_killed_timestamp_seconds{instance="a", name="web", cgroup="/q", reason="restarted"}'
        values: _ _ 100x14
    alert_rule_test:
      - alertname: PagestallKilled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, name: db, cgroup: /q, reason: out_of_memory}
            exp_annotations:
              summary: A process was killed.
              description: "db in /q on a was killed (out_of_memory)."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallkilled
      - alertname: PagestallRestarted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, name: web, cgroup: /q, reason: restarted}
            exp_annotations:
              summary: A server was restarted.
              description: "web in /q on a ended and was started again."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallrestarted
      - {alertname: PagestallKilled, eval_time: 12m, exp_alerts: []}
      - {alertname: PagestallRestarted, eval_time: 12m, exp_alerts: []}

  - name: PagestallWastedCpu fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="spill"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallWastedCpu, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallWastedCpu
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: spill}
            exp_annotations:
              summary: An engine spends its time making up for too little memory.
              description: "db in /q on a has spill."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallwastedcpu

  - name: PagestallSlowRequests fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="slow_dependency"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallSlowRequests, eval_time: 1m, exp_alerts: []}
      - alertname: PagestallSlowRequests
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: slow_dependency}
            exp_annotations:
              summary: Requests take far longer than usual.
              description: "db in /q on a has slow_dependency."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallslowrequests

  - name: PagestallSwapping fires once it has lasted
    interval: 1m
    input_series:
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="anon_fault_storm", reason="swap"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallSwapping, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallSwapping
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: anon_fault_storm, reason: swap}
            exp_annotations:
              summary: A process waits for swap.
              description: "db in /q on a keeps reading its own memory back from swap."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallswapping

  - name: PagestallDiskBound fires once it has lasted, and only for its reasons
    interval: 1m
    input_series:
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="disk_bound", reason="io_limit"}'
        values: 1x20
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="disk_bound", reason="device"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallDiskBound, eval_time: 14m, exp_alerts: []}
      - alertname: PagestallDiskBound
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: disk_bound, reason: io_limit}
            exp_annotations:
              summary: A process waits for storage, for a reason other than the device's speed.
              description: "db in /q on a waits for storage: io_limit."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestalldiskbound

  - name: PagestallWastedReads fires once it has lasted, and only for its reasons
    interval: 1m
    input_series:
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="cold_file_faults", reason="no_readahead"}'
        values: 1x20
      - series: 'pagestall_finding_reason{instance="a", name="db", cgroup="/q", kind="page_cache_thrash", reason="shared_memory"}'
        values: 1x20
    alert_rule_test:
      - {alertname: PagestallWastedReads, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallWastedReads
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: db, cgroup: /q, kind: cold_file_faults, reason: no_readahead}
            exp_annotations:
              summary: Readahead does not suit a process's reads.
              description: "db in /q on a reads far more than it uses, or far too little at a time."
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallwastedreads

  - name: the fitting size is told only for a cgroup that thrashes
    interval: 1m
    input_series:
      - series: 'pagestall_cgroup_memory_fit_bytes{instance="a", cgroup="/q", limited_by="/q", at_least="false"}'
        values: 10737418240x10
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="page_cache_thrash"}'
        values: 1x10
      - series: 'pagestall_cgroup_memory_fit_bytes{instance="a", cgroup="/calm", limited_by="/calm", at_least="false"}'
        values: 10737418240x10
    alert_rule_test:
      - {alertname: PagestallMemoryTooSmall, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallMemoryTooSmall
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, cgroup: /q}
            exp_annotations:
              summary: More memory would end a thrash.
              description: /q on a needs a limit of about 11GiB.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallmemorytoosmall

  - name: the neighbour is named, not its victim
    interval: 1m
    input_series:
      - series: 'pagestall_finding{instance="a", name="db", cgroup="/q", kind="noisy_neighbour"}'
        values: 1x10
      - series: 'pagestall_finding_culprit{instance="a", name="backup", cgroup="/q", kind="noisy_neighbour"}'
        values: 1x10
    alert_rule_test:
      - {alertname: PagestallNoisyNeighbour, eval_time: 4m, exp_alerts: []}
      - alertname: PagestallNoisyNeighbour
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: backup, cgroup: /q, kind: noisy_neighbour}
            exp_annotations:
              summary: A process is evicting another's pages from the page cache.
              description: backup in /q on a evicts the pages of others.
              look_back: sudo pagestall report /var/lib/pagestall --last 30m
              runbook_url: docs/runbook.md#pagestallnoisyneighbour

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
              runbook_url: docs/runbook.md#pagestalldown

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
              runbook_url: docs/runbook.md#pagestalllosingevents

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
              runbook_url: docs/runbook.md#pagestallnotrecording
      - {alertname: PagestallProfilesFail, eval_time: 7m, exp_alerts: []}
      - alertname: PagestallProfilesFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A pagestall daemon's triggered profiles fail.
              description: Reports on the incidents of a will lack files and functions.
              runbook_url: docs/runbook.md#pagestallprofilesfail

  - name: a sampler that is off fires; function probes that are off do not
    interval: 1m
    input_series:
      - series: 'pagestall_hook_up{instance="a", hook="sample"}'
        values: 0x20
      - series: 'pagestall_hook_up{instance="b", hook="sample"}'
        values: 1x20
      - series: 'pagestall_hook_up{instance="b", hook="fault_entry"}'
        values: 0x20
    alert_rule_test:
      - {alertname: PagestallNoCpuSplit, eval_time: 9m, exp_alerts: []}
      - alertname: PagestallNoCpuSplit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A pagestall daemon cannot sample the CPUs.
              description: a cannot see fault storms or page-cache contention.
              runbook_url: docs/runbook.md#pagestallnocpusplit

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
              description: On a, 2 active threads, not counting futex waits, are in the overflow group.
              runbook_url: docs/runbook.md#pagestalloverflowbusy
