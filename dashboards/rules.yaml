# Generated from source/rules.py. See docs/dashboards.md.
groups:
- name: pagestall-fleet
  interval: 30s
  rules:
  - record: instance_cause:pagestall_waiting_thread_seconds:rate2m
    expr: sum by (job, instance, cause) (rate(pagestall_thread_seconds_total{cause!~"idle|futex", cause!="on_cpu"}[2m]))
  - record: group:pagestall_finding_lost_threads:max1m
    expr: label_replace(label_join(sum by (job, instance, cgroup, name, namespace, pod) (max_over_time(pagestall_finding_lost_threads[1m])), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: instance:pagestall_finding_lost_threads:max1m
    expr: sum by (job, instance) (max_over_time(pagestall_finding_lost_threads[1m]))
  - record: group:pagestall_request_duration_seconds:p99_2m
    expr: label_replace(label_join(topk by (job, instance) (5, histogram_quantile(0.99, sum by (job, instance, cgroup, name, namespace, pod, le) (rate(pagestall_request_duration_seconds_bucket[2m]))) > 0) or (histogram_quantile(0.99, sum by (job, instance, cgroup, name, namespace, pod, le) (rate(pagestall_request_duration_seconds_bucket[2m]))) > 0 and on (job, instance, cgroup, name) pagestall_finding_info), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: group:pagestall_stalled_thread_seconds:rate2m
    expr: label_replace(label_join(topk by (job, instance) (5, sum by (job, instance, cgroup, name, namespace, pod) (rate(pagestall_thread_seconds_total{cause!~"on_cpu|idle|futex|kernel_lock|io_uring|other"}[2m])) > 0.05), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: group:pagestall_page_cache_refault_bytes:rate2m
    expr: label_replace(label_join(topk by (job, instance) (5, sum by (job, instance, cgroup, name, namespace, pod) (rate(pagestall_page_cache_refault_bytes_total[2m])) > 1024), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: group:pagestall_page_cache_inserted_bytes:rate2m
    expr: label_replace(label_join(topk by (job, instance) (5, sum by (job, instance, cgroup, name, namespace, pod) (rate(pagestall_page_cache_inserted_bytes_total[2m])) > 1024), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: instance:pagestall_page_cache_refault_bytes:rate2m
    expr: sum by (job, instance) (rate(pagestall_page_cache_refault_bytes_total[2m]))
  - record: cgroup:pagestall_cgroup_memory_fit_bytes:max
    expr: label_replace(label_join(label_replace(label_replace(topk by (job, instance) (5, max by (job, instance, cgroup, namespace, pod, container) (pagestall_cgroup_memory_fit_bytes)), "part", "$1", "cgroup", ".*/([^/]+)|/"), "part", "$1", "container", "(.+)"), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: cgroup:pagestall_cgroup_cache_room_per_thread_bytes:min
    expr: label_replace(label_join(label_replace(label_replace(bottomk by (job, instance) (5, min by (job, instance, cgroup, namespace, pod, container) (pagestall_cgroup_cache_room_per_thread_bytes) and on (job, instance, cgroup) sum by (job, instance, cgroup) (rate(pagestall_page_cache_inserted_bytes_total[2m])) > 1024), "part", "$1", "cgroup", ".*/([^/]+)|/"), "part", "$1", "container", "(.+)"), "place", "/", "namespace", "pod", "instance"), "place", "$1$2", "place", "([^/]+/[^/]+)/.*|//(.*)")
  - record: instance_kind:pagestall_lost_events:rate2m
    expr: sum by (job, instance, kind) (rate(pagestall_lost_events_total[2m])) > 0
  - record: instance_table:pagestall_table_entries:max_ratio
    expr: topk by (job, instance) (1, pagestall_table_entries / pagestall_table_capacity_entries)
  - record: instance:pagestall_hook_up:sum
    expr: sum by (job, instance) (pagestall_hook_up)
  - record: instance:pagestall_hook_duty_ratio:min
    expr: min by (job, instance) (pagestall_hook_duty_ratio)
