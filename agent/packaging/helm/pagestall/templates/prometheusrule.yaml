{{- if include "pagestall.wanted" (list . "PrometheusRule" .Values.prometheusRule.enabled) }}
{{- $links := dict "http://grafana.example" .Values.grafanaUrl "http://docs.example" .Values.docsUrl }}
{{- $groups := list }}
{{- range $file := list "files/rules.yaml" "files/alerts.yaml" }}
{{- $text := $.Files.Get $file }}
{{- range $placeholder, $url := $links }}
{{- $text = replace $placeholder (trimSuffix "/" $url | default $placeholder) $text }}
{{- end }}
{{- $groups = concat $groups (required (print $file " holds no rules") (fromYaml $text).groups) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: pagestall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "pagestall.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
