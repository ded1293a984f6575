image:
  # Where you pushed the image that `cargo xtask package` makes.
  repository: pagestall
  # The chart's appVersion if empty.
  tag: ""
  # The names of Secrets.
  pullSecrets: []

token:
  # A Secret with the key `token`. If empty, the chart makes the Secret `pagestall` and keeps it
  # across upgrades. Set it for Argo CD or `helm template`, which would make a new token each time.
  existingSecret: ""

tls:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`. If empty, the pods serve plain HTTP.
  existingSecret: ""
  # The name in the certificate that Prometheus checks.
  serverName: pagestall

# The address at which people reach a pod, for the links in alerts. It may use $(NODE_NAME),
# $(POD_NAME) and $(POD_IP). If empty, links go to the pod's own address.
url: ""
# The addresses of your Grafana and of your copy of pagestall's docs, for the links in alerts.
grafanaUrl: ""
docsUrl: ""

# Name the functions and the file paths of other pods in reports. It adds SYS_PTRACE, with which
# the pod could also write to other processes.
functionNames: false
# Add SYS_ADMIN. Debian's kernels need it to break down on-CPU time.
sysAdmin: false
seccompProfile:
  type: RuntimeDefault

# More options of the daemon, such as `PAGESTALL_KEEP: 48h`.
env: {}

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    # A report takes up to 256 MiB of this.
    memory: 512Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
# If empty, the chart makes a class that is above ordinary pods and preempts none.
priorityClassName: ""

networkPolicy:
  enabled: true
  # Who may connect. Add the network or the proxy from which people follow links to reports.
  from:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus

# The Prometheus Operator's resources: true, false, or auto for wherever the cluster has the CRD.
podMonitor:
  enabled: auto
  # Those that your Prometheus selects, such as `release: kube-prometheus-stack`.
  labels: {}
prometheusRule:
  enabled: auto
  labels: {}

dashboards:
  enabled: true
  # What Grafana's sidecar looks for, and where. The release's namespace if empty.
  labels:
    grafana_dashboard: "1"
  namespace: ""
