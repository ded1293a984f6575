"""The PromQL that the dashboards and the rules share."""

# This lists what is not a stall, so that a new cause counts as one without a change here. Many
# a process sleeps on a file lock by design, so only a finding makes a stall of a lock.
STALLED = 'cause!~"on_cpu|idle|futex|kernel_lock|io_uring|other"'
# Futex waits are left out: each is a parked thread, or repeats what its waker was doing.
WORKING = 'cause!~"idle|futex"'

# The labels that tell hosts, cgroups and groups apart.
HOST = "job, instance"
CGROUP = f"{HOST}, cgroup"
GROUP = f"{CGROUP}, name"


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def joined(expression: str, label: str, separator: str, *sources: str) -> str:
    quoted = ", ".join(f'"{it}"' for it in (label, separator, *sources))
    return f"label_join({expression}, {quoted})"


def rewritten(expression: str, label: str, pattern: str, replacement: str) -> str:
    return f'label_replace({expression}, "{label}", "{replacement}", "{label}", "{pattern}")'


def placed(expression: str, otherwise: str) -> str:
    """Adds the label `place`: namespace/pod, or outside a pod the label `otherwise`."""
    path = joined(expression, "place", "/", "namespace", "pod", otherwise)
    return rewritten(path, "place", "([^/]+/[^/]+)/.*|//(.*)", "$1$2")
