{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pagestall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "pagestall.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pagestall.labels" . | nindent 6 }}
  # The agent opens no connection, so no egress is allowed.
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` would admit everyone. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports:
        - port: 19435
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
