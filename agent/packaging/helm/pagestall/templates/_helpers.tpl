{{/* Names are fixed, since a node has one record and so a cluster has one release. */}}
{{- define "pagestall.labels" -}}
app.kubernetes.io/name: pagestall
{{- end }}

{{- define "pagestall.tokenSecret" -}}
{{ .Values.token.existingSecret | default "pagestall" }}
{{- end }}

{{/* Not empty if a resource of the Prometheus Operator is wanted. Takes (list $ KIND ENABLED). */}}
{{- define "pagestall.wanted" -}}
{{- $root := index . 0 }}
{{- $enabled := index . 2 | toString }}
{{- $exists := $root.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 1)) }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $exists) }}true{{ end }}
{{- end }}
