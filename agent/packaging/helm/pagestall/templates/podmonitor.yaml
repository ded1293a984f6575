{{- if include "pagestall.wanted" (list . "PodMonitor" .Values.podMonitor.enabled) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pagestall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "pagestall.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "pagestall.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      authorization:
        credentials: {name: {{ include "pagestall.tokenSecret" . }}, key: token}
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ $.Values.tls.serverName }}
        ca: {secret: {name: {{ . }}, key: ca.crt}}
      {{- end }}
      relabelings:
        # The dashboards use `instance` as the host's name.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # These would name the agent's own pod, and displace the labels that name the workload's.
        - action: labeldrop
          regex: pod|namespace|container
{{- end }}
