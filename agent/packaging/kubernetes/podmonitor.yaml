# For TLS and a token, remove each "#tls " prefix, here and in daemonset.yaml.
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
#tls       scheme: https
#tls       tlsConfig:
#tls         serverName: pagestall
#tls         ca: {secret: {name: pagestall, key: ca.crt}}
#tls       authorization:
#tls         credentials: {name: pagestall, key: token}
      relabelings:
        # The dashboards use `instance` as the host's name.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # These labels would name the agent's own pod, and collide in a join to kube-state-metrics.
        - action: labeldrop
          regex: pod|namespace|container
