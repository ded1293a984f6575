{{- if not .Values.token.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace "pagestall" | dig "data" "token" "" }}
apiVersion: v1
kind: Secret
metadata:
  name: pagestall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "pagestall.labels" . | nindent 4 }}
data:
  token: {{ $kept | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
