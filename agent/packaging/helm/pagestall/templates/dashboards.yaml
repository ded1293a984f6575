{{- if .Values.dashboards.enabled }}
{{- range $path, $json := .Files.Glob "files/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pagestall-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace }}
  labels:
    {{- include "pagestall.labels" $ | nindent 4 }}
    {{- with $.Values.dashboards.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{- /* The sidecar puts every chart's files in one folder. */}}
  pagestall-{{ base $path }}: {{ toString $json | toJson }}
{{- end }}
{{- end }}
