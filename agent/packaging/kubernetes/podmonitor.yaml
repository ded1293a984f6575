# Generated from the Helm chart by `cargo xtask manifests`.
# It needs the Secret `pagestall`: see docs/deploy.md. For TLS, remove each "#tls " prefix.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pagestall
  namespace: pagestall
  labels:
    app.kubernetes.io/name: pagestall
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: pagestall
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      authorization:
        credentials: {name: pagestall, key: token}
#tls       scheme: https
#tls       tlsConfig:
#tls         serverName: pagestall
#tls         ca: {secret: {name: pagestall, key: ca.crt}}
      relabelings:
        # The dashboards use `instance` as the host's name.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # These would name the agent's own pod, and displace the labels that name the workload's.
        - action: labeldrop
          regex: pod|namespace|container
